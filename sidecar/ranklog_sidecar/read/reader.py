"""Answers questions about runs from their journals. It needs no daemon, and includes open cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec import structs

from ranklog._contract.protocol import MOST_DROPPED_KEYS
from ranklog._contract.queries import (
    Explain,
    FindFiles,
    History,
    Latest,
    ListRuns,
    Query,
    ReadColumn,
    ReadFile,
    ReadLogs,
    ReadSystem,
    ShowLoan,
    ShowReceipt,
    ShowReport,
    ShowRun,
)
from ranklog._contract.records import BESIDE, IGNORED, Aggregate, Blob, Console, RowValue
from ranklog._contract.time_use import Report
from ranklog._contract.views import ColumnPage, LogLine, LogPage, Page, Receipt, Row, RunDetail, SystemPage, Why

from ..model.reduce import Contribution, Reduced, Rules, aggregate, by_rank, contributions_by_key, reduce, shown
from ..model.rewinds import Rewinds
from ..model.roster import Roster, StoredSetting
from ..store import RunDir, Store, User, deliveries, publishing
from ..store.journal import FIRST_STEP, LAST_STEP, Journal, OpenStep, RunState
from ..store.listing import info_of
from . import attempts, configs, health, receipts, report, sealed_pages, system, versions, why

_PAGE_ROWS = 20_000
_PAGE_POINTS = 50_000
_PAGE_BYTES = 2 * 2**20
_COLUMN_ROWS = 2**17
_PAGE_OBSERVATIONS = 500
_ANSWERS: dict[type, Any] = {
    ShowRun: RunDetail,
    Explain: Why,
    Latest: dict[str, RowValue],
    History: Page,
    ReadColumn: ColumnPage,
    ReadLogs: LogPage,
    ReadSystem: SystemPage,
    ShowReport: Report,
    FindFiles: list[Blob],
    ReadFile: bytes,
    ShowReceipt: Receipt,
    ShowLoan: Receipt,
}


def answer(store: Store, user: User, query: Query) -> object:
    if isinstance(query, ListRuns):
        return sorted((each.run for each in store.listing(user).values()), key=lambda run: run.started)
    return answer_about(store.find(user, query.run), query)


def answer_about(run: RunDir, query: Query) -> object:
    if (live := run.ask_live(structs.replace(query, run=run.id), _ANSWERS[type(query)])) is not None:
        return live
    if isinstance(query, ReadFile):
        return versions.chunk(run, query.sha256, query.offset)
    with run.reading() as journal:
        if isinstance(query, ShowReceipt | ShowLoan):
            return receipts.answer(run, journal, query)
        return _answer_from(run, journal, query)


def _answer_from(run: RunDir, journal: Journal, query: Query) -> object:
    reader = Reader(journal)
    match query:
        case ShowRun():
            return reader.detail(run)
        case Explain():
            return reader.why()
        case Latest():
            return reader.last_whole if query.whole else reader.latest
        case ReadColumn():
            return reader.column(query.key, query.rank, query.after)
        case ReadLogs():
            return reader.logs(query.rank, query.after)
        case ReadSystem():
            return system.page(journal, reader, query.after)
        case ShowReport():
            return report.report(journal, reader.roster)
        case FindFiles():
            return versions.find(journal, reader.roster, query.name, query.version)
    assert isinstance(query, History)
    return reader.page(query.key, query.rank, query.after, closed=query.closed, attempt=query.attempt)


class Reader:
    """Reads one run from its journal. It caches what it reads, so it is valid for one transaction."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.series = journal.series()

    @cached_property
    def roster(self) -> Roster:
        return Roster(self._journal.writers())

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.roster.winners(self._journal.settings("define")))

    @cached_property
    def rewinds(self) -> Rewinds:
        return Rewinds(self._journal.rewinds())

    def detail(self, run: RunDir) -> RunDetail:
        state = self._journal.state()
        dropped = +Counter(
            incomplete=state.gaps.incomplete, thinned_calls=state.gaps.thinned_points, too_late=state.gaps.too_late
        )
        for writer in self.roster.writers.values():
            dropped.update(writer.status.dropped)
            dropped.update(writer.refused)
        dropped.update("file_missing" for writer, _ in self._journal.waiting() if self.roster.writers[writer].ending)
        backends = deliveries.load_all(run, state)
        dropped.update({f"{name}_rejected": each.rejected for name, each in backends.items() if each.rejected})
        known = configs.of(self._journal, self.roster, state)
        findings = health.findings(self._journal, self.roster, state, known.conflicts)
        return RunDetail(
            **structs.asdict(info_of(run, state, self.roster)),
            notes=state.spec.notes,
            job_type=state.spec.job_type,
            config=known.config,
            summary=self.summary(),
            failure=state.failure,
            ranks=health.ranks(self.roster, state, findings),
            alerts=[*state.health.alerts, *(finding.alert for finding in findings)],
            stacks=[view for finding in findings if finding.alert.active for view in finding.stacks],
            files=versions.of_files(self._journal, self.roster),
            environment=self.environment(),
            dropped=dict(dropped),
            dropped_keys=_dropped_keys(self.roster, state),
            system=system.latest(self._journal),
            backends={name: each.view(state) for name, each in backends.items()},
            snapshot=state.snapshot,
            attempt_list=attempts.views(known, self.roster, state),
            partial=[key for key, row in self.newest.items() if row.partial],
            ignored={name: str(warning) for name, warning in self.details().get(IGNORED, {}).items()},
            next_step=max((each.step + 1 for each in self.series.values() if each.attempt), default=0),
            copy=publishing.view(run, state),
        )

    def why(self) -> Why:
        state = self._journal.state()
        return why.explain(self._journal, self.roster, state, health.findings(self._journal, self.roster, state, ()))

    def config(self) -> dict[str, Any]:
        return dict(configs.of(self._journal, self.roster, self._journal.state()).config)

    def environment(self) -> dict[str, Any]:
        return self.roster.winners(self._journal.settings("job"))

    def details(self) -> dict[str, dict[str, Any]]:
        """The run's details, by kind and name."""
        found: dict[str, dict[str, Any]] = {}
        for key, value in self.roster.winners(self._journal.settings("details")).items():
            kind, _, name = key.partition(":")
            found.setdefault(kind, {})[name] = value
        return found

    def carried(self) -> dict[str, bytes]:
        """The winning value of each carried setting, in the order in which the settings were made."""
        settings = self._journal.settings("carried")
        winners = self.roster.winners(settings)
        return {setting.key: winners[setting.key] for setting in sorted(settings, key=lambda each: each.time)}

    @cached_property
    def latest(self) -> dict[str, RowValue]:
        return {key: shown(row.value) for key, row in self.newest.items()}

    @cached_property
    def last_whole(self) -> dict[str, RowValue]:
        """As `latest`, but a sum that still waits for ranks is no estimate of anything, so the one before stands."""
        rows = {key: self._whole_before(key) if self.is_fraction(key, row) else row for key, row in self.newest.items()}
        return {key: shown(row.value) for key, row in rows.items() if row}

    def is_fraction(self, key: str, row: Reduced | Row) -> bool:
        """Whether the row is a sum that still waits for some ranks' parts."""
        return row.partial and self.rules[key].reduce == "sum"

    def _whole_before(self, key: str) -> Reduced | None:
        series = self.series[key]
        return self._journal.last_row(series.id, series.step - 1)

    @cached_property
    def newest(self) -> dict[str, Reduced]:
        steps = {series.step for series in self.series.values()}
        pending = self.open_cells(self._journal.open_at(steps), None)
        found = {
            key: pending.get((series.step, key)) or self._journal.last_row(series.id, series.step)
            for key, series in sorted(self.series.items())
        }
        return {key: row for key, row in found.items() if row and not key.startswith(BESIDE)}

    def summary(self) -> dict[str, Any]:
        last = {key: value for key, value in self.last_whole.items() if self.rules[key].summary == "last"}
        return last | self.chosen_summary()

    def chosen_summary(self) -> dict[str, Any]:
        """The part of the summary that is not just a key's last value."""
        chosen = {
            key: self._aggregate(key, how) if isinstance(how, str) else {one: self._aggregate(key, one) for one in how}
            for key in self.series
            if (how := self.rules[key].summary) not in ("last", "none")
        }
        settings = self._journal.settings("summary")
        if settings and self._journal.state().spec.whole_rows:
            settings = [setting for setting in settings if not self._was_logged_after(setting)]
        return chosen | self.roster.winners(settings)

    def history(
        self, key: str | None = None, rank: int | None = None, after: int = FIRST_STEP, *, attempt: int | None = None
    ) -> Iterator[Row]:
        page = Page([], after)
        while page.after is not None:
            page = self.page(key, rank, page.after, attempt=attempt)
            yield from page.rows

    def page(
        self, key: str | None, rank: int | None, after: int | None, *, closed: bool = False, attempt: int | None = None
    ) -> Page:
        after = FIRST_STEP if after is None else after
        if key is not None and key not in self.series:
            return Page([], None)
        if key is not None and attempt is None and (sealed := self._sealed(key, rank, after, _PAGE_ROWS)):
            return sealed_pages.as_rows(key, sealed)
        if rank is None and attempt is None:
            found, upto = self._reduced(key, after, closed=closed)
        else:
            found, upto = self._from_points(key, rank, attempt, after)
        cells = sorted((step, name, row) for (step, name), row in found.items() if not name.startswith(BESIDE))
        rows = [Row(name, step, row.value, row.n, row.attempt, row.time, row.partial) for step, name, row in cells]
        return Page(rows, None if upto == LAST_STEP else upto)

    def column(self, key: str, rank: int | None, after: int | None) -> ColumnPage:
        after = FIRST_STEP if after is None else after
        if key in self.series and (sealed := self._sealed(key, rank, after, _COLUMN_ROWS)):
            return sealed_pages.as_column(sealed)
        return sealed_pages.column_of(self.page(key, rank, after))

    def logs(self, rank: int | None, after: int) -> LogPage:
        lines = []
        size = 0
        state = self._journal.state()
        for observation in self._journal.observations_after(after, _PAGE_OBSERVATIONS):
            after = observation.number
            record = observation.record
            if isinstance(record, Console) and rank in (None, observation.rank):
                lines.append(LogLine(observation.rank, record.time, record.text, record.stderr))
                size += len(record.text)
                if size >= _PAGE_BYTES:
                    break
        return LogPage(lines, after, state.state != "running" or state.snapshot)

    def _sealed(self, key: str, rank: int | None, after: int, most: int) -> sealed_pages.Sealed | None:
        if rank is None:
            return sealed_pages.reduced(self._journal, self.series[key], after, most)
        writers = {number: source for number, source in self.roster.sources.items() if source.rank == rank}
        return sealed_pages.of_rank(self._journal, self.series[key], writers, self.rewinds, after, most)

    def _was_logged_after(self, setting: StoredSetting) -> bool:
        """Whether a key was logged after it was put in the summary. In W&B, the logged value then wins."""
        key = setting.key
        sources = self.roster.sources
        if (row := self.newest.get(key)) is None or self.rules[key].summary == "none":
            return False
        if row.attempt != self.roster.attempt_of(setting):
            return row.attempt > self.roster.attempt_of(setting)
        # Another rank may log the same step a moment later, so the setter's own call is the one that counts.
        last = (point for _, points in self._journal.points_at([self.series[key].step], only=[key]) for point in points)
        own = [point.time for point in last if key in point.data and sources[point.writer] == sources[setting.writer]]
        return max(own, default=row.time) > setting.time

    def _aggregate(self, key: str, how: Aggregate) -> RowValue | None:
        """One aggregate of a key's rows. SQLite takes the steps before the first open one, far faster than Python."""
        if how in ("first", "last", "none"):
            value = next((row.value for row in self.history(key)), None) if how == "first" else self.last_whole.get(key)
            return None if isinstance(value, list) else value
        first_open = self._journal.open_after(FIRST_STEP, 1)
        closed = first_open[0].step - 1 if first_open else LAST_STEP
        rest = (row.value for row in self.history(key, after=closed) if not self.is_fraction(key, row))
        return aggregate(rest, how, *self._journal.tally(self.series[key].id, closed, how))

    def _reduced(self, key: str | None, after: int, *, closed: bool) -> tuple[dict[tuple[int, str], Reduced], int]:
        if key is None:
            most = _PAGE_ROWS // max(1, len(self.series)) + 1
            upto = self._journal.nth_step_after(after, most)
        else:
            most = _PAGE_ROWS
            upto = self._journal.nth_row_after(self.series[key].id, after, most)
        ids = [series.id for name, series in self.series.items() if key in (None, name)]
        upto = _within_bytes(self._journal.text_sizes(ids, after, upto), upto)
        most = min(most, _PAGE_POINTS // self._journal.state().world_size + 1)
        open_steps = [] if closed else self._journal.open_after(after, most)
        if len(open_steps) == most:
            upto = min(upto, open_steps[-1].step)
        upto = _within_bytes(self._journal.loose_sizes(each.step for each in open_steps if each.step <= upto), upto)
        names = self.series if key is None else [key]
        found = {
            (step, name): row for name in names for step, row in self._journal.rows(self.series[name].id, after, upto)
        }
        return found | self.open_cells([step for step in open_steps if step.step <= upto], key), upto

    def open_cells(self, steps: list[OpenStep], key: str | None) -> dict[tuple[int, str], Reduced]:
        wanted = {}
        for each in steps:
            if keys := [name for group in each.cells for name in group if key in (None, name)]:
                wanted[each.step] = keys
        return {
            (step, name): row
            for step, points in self._journal.points_at(wanted, only=None if key is None else [key])
            for name, contributions in contributions_by_key(points, self.roster.sources, wanted[step]).items()
            if not self.is_superseded(name, step, contributions) and (row := self._reduce_open(name, contributions))
        }

    def open_rows(self, key: str, after: int, upto: int) -> list[tuple[int, Reduced]]:
        """A key's open rows, for a chart. Of the many that an outage can leave, the oldest continue the curve."""
        waiting = self._journal.open_after(after, _PAGE_ROWS // self._journal.state().world_size + 1)
        cells = self.open_cells([each for each in waiting if each.step <= upto], key) if waiting else {}
        return [(step, row) for (step, _), row in cells.items() if not self.is_fraction(key, row)]

    def is_superseded(self, key: str, step: int, contributions: Sequence[Contribution]) -> bool:
        """Whether a later attempt has gone back to this step, or to one before it."""
        return step >= self.rewinds.end(self.series[key].id, contributions[0].source.attempt)

    def _reduce_open(self, key: str, contributions: Sequence[Contribution]) -> Reduced | None:
        if (row := reduce(contributions, self.rules[key].reduce)) is None:
            return None
        present = sum(1 << rank for rank in {contribution.source.rank for contribution in contributions})
        return row._replace(partial=bool(self.roster.expected(row.attempt) & ~present))

    def _from_points(
        self, key: str | None, rank: int | None, attempt: int | None, after: int
    ) -> tuple[dict[tuple[int, str], Reduced], int]:
        """One rank's rows, or one attempt's, which the journal holds only as points."""
        found = {}
        sources = self.roster.sources
        writers = [
            n for n, source in sources.items() if rank in (None, source.rank) and attempt in (None, source.attempt)
        ]
        read = size = 0
        for step, points in self._journal.points_after(after, writers, None if key is None else [key]):
            keys = {name for point in points for name in point.data if key in (None, name)}
            for name, contributions in contributions_by_key(points, sources, keys).items():
                if attempt is None and self.is_superseded(name, step, contributions):
                    continue
                if rank is not None:
                    found[step, name] = by_rank(contributions, self.rules[name].reduce)[rank]
                elif row := self._reduce_open(name, contributions):
                    found[step, name] = row._replace(partial=row.partial and bool(self._journal.open_at([step])))
            read += len(points)
            size += sum(point.size for point in points)
            if len(found) >= _PAGE_ROWS or read >= 10 * _PAGE_ROWS or size >= _PAGE_BYTES:
                return found, step
        return found, LAST_STEP


def _dropped_keys(roster: Roster, state: RunState) -> dict[str, list[str]]:
    keys = {"incomplete": [state.gaps.incomplete_key]} if state.gaps.incomplete else {}
    for writer in roster.writers.values():
        for reason, own in (*writer.status.dropped_keys.items(), *writer.refused_keys.items()):
            distinct = dict.fromkeys([*keys.get(reason, []), *own])
            keys[reason] = list(distinct)[:MOST_DROPPED_KEYS]
    return keys


def _within_bytes(sizes: Iterable[tuple[int, int]], upto: int) -> int:
    """Where a page must end, given some rising steps and their sizes."""
    total = 0
    for step, size in sizes:
        total += size
        if total >= _PAGE_BYTES:
            return step
    return upto

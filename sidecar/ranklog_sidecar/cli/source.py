"""Where commands get their facts: the daemon at RANKLOG_ADDRESS, this home's journals, or a snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypeVar, cast

import typer
from msgspec import structs

from ranklog._base import RanklogError, as_text
from ranklog._contract.queries import History, Latest, ListRuns, Query, ShowRun
from ranklog._contract.records import RowValue
from ranklog._contract.views import BackendView, Page, Row, RunDetail, RunInfo
from ranklog._link.link import Link, pages

from ..read import reader
from ..store import LOCAL, Copy, Store
from .console import tell
from .snapshot_file import SnapshotFile

T = TypeVar("T")

_RUN = typer.Argument(metavar="RUN", help="A run's id, its name, or the start of its id.", parser=as_text)
RunArgument = Annotated[str, _RUN]
OptionalRun = Annotated[str | None, _RUN]
RunOrFile = Annotated[
    str, typer.Argument(metavar="RUN|FILE", help="A run's id, its name, the start of its id, or a snapshot.")
]


class Source:
    """Answers a command's queries, from this home's files or from a daemon elsewhere."""

    def __init__(self) -> None:
        link = Link.find()
        self.is_local = link.home.serves(link.address)
        self.link = Link(link.home, None) if self.is_local else link
        self.store = Store(link.home)

    @classmethod
    def holding(cls, reference: str) -> tuple[Source, str]:
        """The source of a run or a snapshot, and the run's name there. A run wins over a file of its name."""
        source = cls()
        run = as_text(reference)
        if not os.path.isfile(reference) or source.has(run):
            return source.collect_orphans(), run
        source.store = SnapshotFile(Path(reference))
        source.is_local = True
        return source, run

    def collect_orphans(self) -> Source:
        """Starts a private daemon only if there are any."""
        try:
            self.link.collect_orphans()
        except (RanklogError, OSError) as error:  # a full disk, or another run's trouble, must not stop a read
            tell(f"some spools are not delivered: {error}")
        return self

    def runs(self) -> list[RunInfo]:
        return self.ask(ListRuns(), list[RunInfo])

    def superseded(self, job: str) -> list[RunInfo]:
        """The watched runs of a job that have given way. A daemon elsewhere lists only those that failed."""
        runs = [each.run for each in self.store.listing(own=True).values()] if self.is_local else self.runs()
        return [run for run in runs if run.job == job and run.is_superseded]

    def detail(self, run: str) -> RunDetail:
        detail = self.ask(ShowRun(run), RunDetail)
        if not isinstance(self.store, SnapshotFile):
            return detail
        # A snapshot does not record what was delivered.
        backends = {name: BackendView("unknown", 0, None, None, view.offline) for name, view in detail.backends.items()}
        return structs.replace(detail, backends=backends, snapshot=True, copy=None)

    def keys(self, run: str) -> list[str]:
        return list(self.ask(Latest(run), dict[str, RowValue]))

    def references(self, job: str | None = None) -> list[str]:
        """The runs to wait for, all or one job's, with those that are only in spools so far."""
        specs = (header.hello.run for _, header in self.link.spools() if job in (None, header.hello.run.job))
        spooled = {spec.id for spec in specs if not spec.only_watches}  # such a run may go at any moment
        runs = [run for run in self.runs() if run.id in spooled or (run.state != "damaged" and job in (None, run.job))]
        return [reference_of(run) for run in runs] + sorted(spooled - {run.id for run in runs})

    def history(self, run: str, key: str | None, rank: int | None, attempt: int | None = None) -> Iterator[Row]:
        if not self.is_local:
            yield from self.link.history(History(run, key, rank, attempt=attempt))
            return
        directory = self.store.find(LOCAL, run)
        query = History(run, key, rank, attempt=attempt)
        if isinstance(directory, Copy) and directory.is_live:
            yield from pages(query, lambda each: self.ask(each, Page))
            return
        with directory.reading() as journal:
            yield from reader.Reader(journal).history(key, rank, attempt=attempt)

    def require_local(self, command: str) -> None:
        if not self.is_local:
            raise RanklogError(
                f"`ranklog {command}` works on the daemon's files; run it on its host, without RANKLOG_ADDRESS"
            )

    def has(self, run: str) -> bool:
        """A name that ends as snapshots do is not worth asking a daemon for, which may be out of reach."""
        try:
            if self.is_local:
                return bool(self.store.find(LOCAL, run))
            return not run.endswith(".ranklog") and bool(self.detail(run))
        except RanklogError:
            return False

    def ask(self, query: Query, kind: type[T]) -> T:
        return cast(T, reader.answer(self.store, LOCAL, query)) if self.is_local else self.link.ask(query, kind)


def reference_of(run: RunInfo) -> str:
    return run.id if run.user == LOCAL.name else f"{run.user}/{run.id}"

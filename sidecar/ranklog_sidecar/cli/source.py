"""Where commands get their facts: the daemon at RANKLOG_ADDRESS, or else this home's journals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar, cast

from ranklog._errors import RanklogError
from ranklog._link import Link
from ranklog._protocol import History, ListRuns, Query, ShowRun
from ranklog._views import Row, RunDetail, RunInfo

from .. import reader
from ..accounts import LOCAL
from ..store import Store
from .console import tell

T = TypeVar("T")


class Source:
    def __init__(self) -> None:
        link = Link.find()
        self.is_local = link.home.serves(link.address)
        self.link = Link(link.home, None) if self.is_local else link
        self.store = Store(link.home)

    def collect_orphans(self) -> Source:
        """Starts a private daemon only if there are any."""
        try:
            self.link.collect_orphans()
        except (RanklogError, OSError) as error:  # a full disk, or another run's trouble, must not stop a read
            tell(f"some spools are not delivered: {error}")
        return self

    def runs(self) -> list[RunInfo]:
        return self._ask(ListRuns(), list[RunInfo])

    def detail(self, run: str) -> RunDetail:
        return self._ask(ShowRun(run), RunDetail)

    def references(self, job: str | None = None) -> list[str]:
        """The runs to wait for, all or one job's, with those that are only in spools so far."""
        spooled = {header.hello.run.id for _, header in self.link.spools() if job in (None, header.hello.run.job)}
        runs = [run for run in self.runs() if run.id in spooled or (run.state != "damaged" and job in (None, run.job))]
        return [reference_of(run) for run in runs] + sorted(spooled - {run.id for run in runs})

    def history(self, run: str, key: str | None, rank: int | None) -> Iterator[Row]:
        if not self.is_local:
            yield from self.link.history(History(run, key, rank))
            return
        with self.store.find(LOCAL, run).reading() as journal:
            yield from reader.Reader(journal).history(key, rank)

    def require_local(self, command: str) -> None:
        if not self.is_local:
            raise RanklogError(
                f"`ranklog {command}` works on the daemon's files; run it on its host, without RANKLOG_ADDRESS"
            )

    def _ask(self, query: Query, kind: type[T]) -> T:
        return cast(T, reader.answer(self.store, LOCAL, query)) if self.is_local else self.link.ask(query, kind)


def reference_of(run: RunInfo) -> str:
    return run.id if run.user == LOCAL.name else f"{run.user}/{run.id}"

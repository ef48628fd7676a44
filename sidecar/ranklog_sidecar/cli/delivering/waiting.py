"""Waits until runs have ended and are delivered, with a progress bar on a terminal."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

from ranklog._base import RanklogError, RefusedError, suppress
from ranklog._contract.views import RunDetail
from ranklog._link.background import ensure_courier, ensure_daemon
from ranklog._link.orphans import readable_spools

from ..console import err, safe, tell
from ..source import Source


def wait_for(
    source: Source,
    references: Callable[[], Iterable[str]],
    timeout: float | None,
    *,
    ended: bool = True,
    patience: float = math.inf,
) -> bool:
    """Without `ended`, a live run only has to catch up. Give up on a backend that fails for `patience` seconds.

    Give up at once when nothing is left but ended runs that wait for a person. Either way, say what is only in
    the journal.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    done: set[str] = set()
    with _Display() as display:
        while True:
            pending: dict[str, list[str]] = {}
            with suppress(RanklogError):  # a spool that stays is reported below
                source.link.collect_orphans()
            for reference in set(references()) - done:
                if reasons := _pending(source, reference, display, ended=ended):
                    pending[reference] = reasons
                else:
                    done.add(reference)
            if not pending:
                break
            if time.monotonic() >= deadline or display.stuck_for() > patience or pending.keys() <= display.hopeless:
                break
            if source.is_local:
                ensure_daemon(source.link.home)
            time.sleep(0.1)
    for reference, shortfalls in display.shortfalls.items():
        for shortfall in shortfalls:
            tell(f"{reference}: {shortfall}")
    for reference, reasons in pending.items():
        tell(f"{reference} is not done: {'; '.join(reasons)}")
    return not pending


def send_foreign_orphans(source: Source) -> None:
    """Spools that are bound for other daemons go with the courier."""
    home = source.link.home
    if any(not home.serves(header.address) and spool.is_orphan() for spool, header in readable_spools(home)):
        ensure_courier(home)


def _pending(source: Source, reference: str, display: _Display, *, ended: bool) -> list[str]:
    spooled = {header.hello.run.id for _, header in source.link.spools()}  # before the journal, which they feed
    try:
        run = source.detail(reference)
    except RefusedError as error:
        if error.code == "not_found" and reference in spooled:
            return ["its first data is still in a spool"]
        raise
    display.show(run)
    display.shortfalls[reference] = run.shortfalls
    live = run.state == "running" and not run.snapshot
    is_going_on = ended if live else run.awaits_copy
    display.hopeless.discard(reference)
    if run.undelivered and all(view.stuck for view in run.undelivered.values()) and not is_going_on:
        display.hopeless.add(reference)
    if live and not ended:
        behind = {name: view for name, view in run.undelivered.items() if not view.offline}
        if all(display.has_caught_up(run, name) for name in behind):
            return []
    reasons = [f"{name}: {view.error or view.state}, {view.pending} pending" for name, view in run.undelivered.items()]
    if live:
        reasons.append("it is still running")
    elif ended and run.id in spooled:
        reasons.append("a process still has its spool open")
    elif run.awaits_copy:
        reasons.append("its last copy is not published yet")
    return reasons


class _Display(Progress):
    """A bar for each run and backend. It also knows which of them have stopped moving."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        super().__init__(*columns, console=err, disable=not err.is_terminal)
        self.hopeless: set[str] = set()
        self.shortfalls: dict[str, list[str]] = {}
        self._bars: dict[tuple[str, str, str], TaskID] = {}
        self._goals: dict[tuple[str, str, str], int] = {}
        self._errors: set[str] = set()
        self._moved = time.monotonic()
        self._failing: dict[tuple[str, str, str], bool] = {}

    def show(self, run: RunDetail) -> None:
        for name, view in run.backends.items():
            key = run.user, run.id, name
            if key not in self._bars:
                if view.state == "delivered":
                    continue
                self._bars[key] = self.add_task(f"{safe(run.name)} -> {name}", completed=view.sent)
                self._goals[key] = view.sent + view.pending
            if view.sent != self.tasks[self._bars[key]].completed:
                self._moved = time.monotonic()
            self.update(self._bars[key], completed=view.sent, total=view.sent + view.pending)
            self._failing[key] = view.error is not None
            if view.error and (message := f"{run.name} -> {name}: {view.error}") not in self._errors:
                self._errors.add(message)
                tell(message)

    def has_caught_up(self, run: RunDetail, backend: str) -> bool:
        view = run.backends[backend]
        return view.state == "sending" and view.sent >= self._goals[run.user, run.id, backend]

    def stuck_for(self) -> float:
        if not any(self._failing.values()):
            self._moved = time.monotonic()
        return time.monotonic() - self._moved

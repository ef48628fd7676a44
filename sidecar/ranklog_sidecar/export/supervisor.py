"""Keeps one exporter alive for each of a run's undelivered backends."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ranklog._backends import installed
from ranklog._base import RanklogError, back_off
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination
from ranklog._contract.views import SHORTFALL_TOPIC, BackendView

from ..backends.interface import STOP_MARK, how_to_move
from ..settings import Settings
from ..store import LOCAL, RunDir, progress
from ..store.journal import RunState
from ..store.progress import Progress
from .child import SEARCHING, STUCK, Assignment, Child
from .routing import Routing
from .slots import Slots

_LOOK_EVERY = 0.2
_STOP_TIME = 4.0
_TURN, _SHORT_TURN = 60.0, 5.0
_LONGEST_BACK_OFF = 300.0
_MOST_FAILURES = 400  # about a day; then the run waits for `ranklog sync` or the daemon's next start

log = logging.getLogger(__name__)


@dataclass
class _BackendState:
    """What the supervisor remembers of one backend of the run."""

    child: Child | None = None
    destination: Destination | None = None
    key: str | None = field(default=None, repr=False)
    started: float = 0.0
    uploading: bool = False
    asked_to_stop: bool = False
    overdue: bool = False
    asked_again: bool = False
    """A sync came while this exporter ran, so its verdict may be out of date."""
    failures: int = 0
    retry_at: float = 0.0
    seen: Progress | None = None
    view: BackendView | None = None
    served: bool | None = None
    """Whether the run had ended when it last got an exporter. Its start and its end are urgent."""


class Supervisor:
    """Starts, stops and restarts one run's exporters, one synchronous step at a time."""

    def __init__(
        self,
        run: RunDir,
        settings: Settings,
        slots: Slots,
        routing: Routing,
        start: Callable[[Path, Assignment], Child] = Child,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._start, self._clock = start, clock
        self._run = run
        self._settings = settings
        self._slots = slots
        self._routing = routing
        self._backends: dict[BackendName, _BackendState] = {}
        self._looked = -math.inf
        self._busy = False
        self._elsewhere: Mapping[BackendName, str] = {}

    @property
    def running(self) -> bool:
        return any(backend.child for backend in self._backends.values())

    def step(self, state: RunState, *, keep_keys: bool, elsewhere: Mapping[BackendName, str] = {}) -> bool:
        """Return whether there is more to do. `elsewhere` says why a backend is another machine's to serve."""
        self._elsewhere = elsewhere
        if self._clock() - self._looked < _LOOK_EVERY:
            return self._busy
        self._looked = self._clock()
        backends = [(name, self._backends.setdefault(name, _BackendState())) for name in state.spec.destinations]
        self._busy = any([self._attend(name, backend, state, keep_keys=keep_keys) for name, backend in backends])  # noqa: C419
        return self._busy

    def notices(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, backend in self._backends.items():
            changes = backend.view.changes if backend.view else []
            found |= {f"{name} {change}": f"{name}: {change}." for change in changes}
            for error in filter(None, (backend.seen.error, backend.seen.held_up) if backend.seen else ()):
                found[f"{name} {error[:60]}"] = f"{name}: {error}. Nothing is lost; the journal has it all."
            if backend.view and (shortfall := backend.view.shortfall(name)):
                found[f"{name}{SHORTFALL_TOPIC}"] = shortfall
        return found

    def progress_of(self, state: RunState) -> list[progress.Progress] | None:
        """Of each backend, or None until all have been looked at."""
        found = []
        for name, destination in state.spec.backends.items():
            seen = self._backends[name].seen if name in self._backends else None
            if seen is None or (seen.journal, seen.destination) != (state.uid, destination):
                return None
            found.append(seen)
        return found

    def pending(self, state: RunState) -> dict[str, int]:
        return {name: backend.seen.view(state).pending for name, backend in self._backends.items() if backend.seen}

    def stop_was_pressed(self) -> bool:
        """An exporter leaves this mark when someone presses Stop on the vendor's page."""
        marks = [mark for name in self._backends if (mark := self._run.backend(name) / STOP_MARK).exists()]
        for mark in marks:
            mark.unlink()
        return bool(marks)

    def retry_now(self) -> None:
        self._looked = -math.inf
        for backend in self._backends.values():
            backend.failures, backend.retry_at, backend.asked_again = 0, 0.0, True

    def stop(self) -> None:
        deadline = self._clock() + _STOP_TIME
        for backend in self._backends.values():
            _ask_to_stop(backend)
        for backend in self._backends.values():
            self._reap(backend, max(0.0, deadline - self._clock()))

    def _attend(self, name: BackendName, backend: _BackendState, state: RunState, *, keep_keys: bool) -> bool:
        destination = state.spec.destinations[name]
        code = backend.child.exit_code() if backend.child else None
        previous, backend.seen = backend.seen, progress.load(self._run, state, name)
        backend.view = backend.seen.view(state)
        if previous and backend.seen.position > previous.position:
            backend.failures = 0
        if backend.child:
            if code is None:
                # An upload would have to start over.
                backend.uploading = backend.seen.files < state.counts.files and not (
                    backend.seen.error or backend.seen.held_up
                )
                self._check(name, backend, destination)
                return True
            self._reap(backend)
            self._plan_retry(name, backend, backend.seen, code)

        if backend.seen.is_done(state):
            # The SDK's own files are a second copy of the history, and its logs may quote the key.
            shutil.rmtree(self._run.backend(name) / "work", ignore_errors=True)
            if not keep_keys:
                self._run.delete_key(name)
            return False
        return self._start_if_due(name, backend, backend.seen, state)

    def _start_if_due(
        self, name: BackendName, backend: _BackendState, seen: progress.Progress, state: RunState
    ) -> bool:
        """Return whether the backend still needs attention, with no person's help."""
        destination = state.spec.destinations[name]
        if objection := self._elsewhere.get(name) or self._lasting_objection(name, state):
            self._report(name, seen, objection, queued=True, stuck=True)
            return False
        # Offline files cannot be continued, so they are built at the end, unless the script has a folder for them.
        is_awaited = self._run.user == LOCAL.name and installed.get(name).offline_folder(state.spec)
        if destination.offline and not state.is_last_word and not is_awaited:
            return False
        if not seen.has_news(state):
            return False
        key, variable = self._key(name, destination), installed.get(name).key_variable
        if variable and key is None and not destination.offline:
            fix = (
                "run `ranklog sync`" if self._run.user == LOCAL.name else "resume the run, or have the admin store one"
            )
            self._report(name, seen, f"there is no API key; set {variable} and {fix}", queued=True)
            return False
        is_local = destination.offline and not installed.get(name).writes_files
        if not is_local and (objection := self._routing.objection(self._run, name, destination.url, key)):
            self._report(name, seen, objection, queued=True)
            return False
        if (destination, key) != (backend.destination, backend.key):
            backend.destination, backend.key, backend.failures, backend.retry_at = destination, key, 0, 0.0
        if self._clock() >= backend.retry_at and backend.failures < _MOST_FAILURES:
            self._start_exporter(name, backend, seen, state)
        return backend.failures < _MOST_FAILURES

    def _start_exporter(
        self, name: BackendName, backend: _BackendState, seen: progress.Progress, state: RunState
    ) -> None:
        if seen.stuck:  # or `sync` would take the old verdict for that of the try which it asked for
            self._report(name, seen, None)
        if not self._slots.acquire(self._run.user, id(backend), urgent=backend.served != state.settled):
            if not seen.error:
                busy = f"waiting for one of the daemon's {self._settings.max_exporters} exporters"
                self._report(name, seen, busy, queued=True)
            return
        backend.served = state.settled
        assignment = Assignment(
            run="../..",  # from the exporter's working directory, since the two may decode paths differently
            backend=name,
            key=backend.key,
            timeout=self._settings.vendor_timeout,
            thin_after=self._settings.thin_after,
            destination=state.spec.destinations[name],
        )
        try:
            backend.child = self._start(self._run.backend(name), assignment)
            backend.started = self._clock()
            backend.asked_to_stop = backend.overdue = backend.asked_again = False
        except OSError:
            self._slots.release(self._run.user)
            backend.retry_at = self._clock() + 5
            log.exception("cannot start the %s exporter of %r", name, self._run.id)

    def _lasting_objection(self, name: BackendName, state: RunState) -> str | None:
        """Why no exporter can succeed until a person has acted."""
        spec, destination = state.spec, state.spec.destinations[name]
        try:
            backend = installed.get(name)
        except RanklogError as error:
            return f"in the daemon's Python, {error}. Then run `ranklog stop` and `ranklog sync`"
        if destination.offline and not backend.offline_connection:
            return f"it has no offline files, so the run is only here until `ranklog sync RUN --to {name}`"
        if found := backend.objection(destination.id or spec.id, destination.project or spec.project):
            return f"{found[0]}. {how_to_move(self._run.user, spec.id, name, f'{found[1]} NEW')}"
        return None

    def _key(self, name: BackendName, destination: Destination) -> str | None:
        return None if destination.offline else self._routing.key(self._run, name, destination.url)

    def _check(self, name: BackendName, backend: _BackendState, destination: Destination) -> None:
        assert backend.child
        # When others wait, exporters take turns, and one whose vendor is failing gives way soon.
        # That does not go for a vendor that throttles: new exporters would only ask more of it.
        seen = backend.seen
        failing = bool(seen and seen.error and not seen.queued and not seen.throttled_since)
        turn_is_over = self._clock() - backend.started > (_SHORT_TURN if failing else _TURN)
        may_leave = turn_is_over and not (destination.offline or backend.uploading or backend.asked_to_stop)
        moved = (destination, self._key(name, destination)) != (backend.destination, backend.key)
        if moved or name in self._elsewhere or (may_leave and self._slots.should_give_way(failing=failing)):
            _ask_to_stop(backend)
        if backend.child.silent_for() > self._settings.vendor_timeout:
            backend.overdue = True
            backend.child.kill()

    def _plan_retry(self, name: BackendName, backend: _BackendState, seen: Progress, code: int) -> None:
        if backend.asked_to_stop or code in (0, SEARCHING) or (code == STUCK and backend.asked_again):
            return
        if code == STUCK:
            self._report(name, seen, seen.error, queued=True, stuck=True)
        elif backend.overdue:
            self._report(name, seen, f"the SDK did not return within {self._settings.vendor_timeout:g} s")
        elif code < 0 or not seen.error:
            cause = f"signal {-code}" if code < 0 else f"code {code}; see {self._run.backend(name) / 'log'}"
            self._report(name, seen, f"the exporter ended with {cause}")
        backend.failures = _MOST_FAILURES if code == STUCK else backend.failures + 1
        backend.retry_at = self._clock() + back_off(backend.failures, _LONGEST_BACK_OFF)
        log.warning("%s of %r: %s", name, self._run.id, seen.error)

    def _report(
        self, name: BackendName, seen: Progress, error: str | None, *, queued: bool = False, stuck: bool = False
    ) -> None:
        if (seen.error, seen.stuck) != (error, stuck):
            seen.error, seen.queued, seen.stuck = error, queued, stuck
            progress.save(self._run, name, seen)

    def _reap(self, backend: _BackendState, patience: float = 0.0) -> None:
        child, backend.child = backend.child, None
        if child:
            try:
                child.reap(patience)
            finally:
                self._slots.release(self._run.user)


def _ask_to_stop(backend: _BackendState) -> None:
    if backend.child:
        backend.asked_to_stop = True
        backend.child.ask_to_stop()

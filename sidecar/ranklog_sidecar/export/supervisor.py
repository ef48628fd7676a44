"""Starts, watches and restarts the processes that deliver one run: one for each destination that lacks something."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ranklog._base import back_off
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import NOTIFY, Destination
from ranklog._contract.views import SHORTFALL_TOPIC, BackendView

from ..backends.interface import STOP_MARK
from ..settings import Settings
from ..store import RunDir, deliveries
from ..store.delivery import Delivery
from ..store.journal import RunState
from ..store.progress import Progress
from .child import SEARCHING, STUCK, Assignment, Child, Program
from .notifications.rules import NotificationRules
from .routing import Routing
from .rules import BackendRules, DeliveryRules
from .slots import Slots

_LOOK_EVERY = 0.2
_STOP_TIME = 4.0
_TURN = 60.0
_SHORT_TURN = 5.0
_LONGEST_BACK_OFF = 300.0
_MOST_FAILURES = 400  # about a day; then the run waits for `ranklog sync` or the daemon's next start

log = logging.getLogger(__name__)


@dataclass
class _Supervised:
    """What the supervisor remembers of one destination of the run."""

    name: BackendName
    rules: DeliveryRules
    progress: Delivery
    """As it was read last."""
    view: BackendView | None = None
    child: Child | None = None
    destination: Destination | None = None
    key: str | None = field(default=None, repr=False)
    """These two are what its latest child was given."""
    started: float = 0.0
    is_uploading: bool = False
    was_asked_to_stop: bool = False
    is_overdue: bool = False
    was_asked_again: bool = False
    """A sync came while its child ran, so that child's verdict may be out of date."""
    failures: int = 0
    retry_at: float = 0.0
    had_ended_when_served: bool | None = None
    """Whether the run had ended when it last got a child. Its start and its end are urgent."""

    def ask_to_stop(self) -> None:
        if self.child:
            self.was_asked_to_stop = True
            self.child.ask_to_stop()

    def forget_failures(self) -> None:
        self.failures = 0
        self.retry_at = 0.0


class Supervisor:
    """It works one synchronous step at a time."""

    def __init__(
        self,
        run: RunDir,
        settings: Settings,
        slots: Slots,
        routing: Routing,
        start: Callable[[Path, Program, Assignment], Child] = Child,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._start = start
        self._clock = clock
        self._run = run
        self._settings = settings
        self._slots = slots
        self._routing = routing
        self._supervised: dict[BackendName, _Supervised] = {}
        self._looked = -math.inf
        self._busy = False
        self._elsewhere: Mapping[BackendName, str] = {}

    @property
    def running(self) -> bool:
        return any(each.child for each in self._supervised.values())

    def step(self, state: RunState, *, keep_keys: bool, elsewhere: Mapping[BackendName, str] = {}) -> bool:
        """Return whether there is more to do. `elsewhere` says why a destination is another machine's to serve."""
        self._elsewhere = elsewhere
        if self._clock() - self._looked < _LOOK_EVERY:
            return self._busy
        self._looked = self._clock()
        self._busy = False
        for name in state.spec.destinations:
            if name not in self._supervised:
                progress = deliveries.load(self._run, state, name)
                self._supervised[name] = _Supervised(name, self._rules_for(name), progress)
            self._busy |= self._attend(self._supervised[name], state, keep_keys=keep_keys)
        return self._busy

    def notices(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, each in self._supervised.items():
            if each.view is None:
                continue
            for change in each.view.changes:
                found[f"{name} {change}"] = f"{name}: {change}."
            for error in filter(None, (each.progress.error, each.progress.held_up)):
                found[f"{name} {error[:60]}"] = f"{name}: {error}. Nothing is lost; the journal has it all."
            if shortfall := each.view.shortfall(name):
                found[f"{name}{SHORTFALL_TOPIC}"] = shortfall
        return found

    def progress_of(self, state: RunState) -> list[Progress] | None:
        """Of each backend, or None until all have been looked at."""
        found = []
        for name in state.spec.backends:
            progress = self._supervised[name].progress if name in self._supervised else None
            if not isinstance(progress, Progress):
                return None
            if progress.journal != state.uid or progress.is_outdated(state):
                return None
            found.append(progress)
        return found

    def pending(self, state: RunState) -> dict[str, int]:
        return {name: each.progress.pending(state) for name, each in self._supervised.items()}

    def stop_was_pressed(self) -> bool:
        """An exporter leaves this mark when someone presses Stop on the vendor's page."""
        marks = [mark for name in self._supervised if (mark := self._run.backend(name) / STOP_MARK).exists()]
        for mark in marks:
            mark.unlink()
        return bool(marks)

    def retry_now(self) -> None:
        self._looked = -math.inf
        for each in self._supervised.values():
            each.forget_failures()
            each.was_asked_again = True

    def stop(self) -> None:
        deadline = self._clock() + _STOP_TIME
        for each in self._supervised.values():
            each.ask_to_stop()
        for each in self._supervised.values():
            self._reap(each, max(0.0, deadline - self._clock()))

    def _rules_for(self, name: BackendName) -> DeliveryRules:
        if name == NOTIFY:
            return NotificationRules(self._run, self._settings.allowed_notify_urls)
        return BackendRules(self._run, name, self._routing)

    def _attend(self, one: _Supervised, state: RunState, *, keep_keys: bool) -> bool:
        """Return whether it still needs attention, with no person's help."""
        code = one.child.exit_code() if one.child else None  # first, so that the progress is a dead child's last
        position = one.progress.position
        one.progress = deliveries.load(self._run, state, one.name)
        one.view = one.progress.view(state)
        if one.progress.position > position:
            one.failures = 0
        if one.child and code is None:
            one.is_uploading = one.progress.is_uploading(state)
            self._watch(one, one.child, state.spec.destinations[one.name])
            return True
        if code is not None:
            self._reap(one)
            self._plan_retry(one, code)

        if one.progress.is_done(state):
            # The SDK's own files are a second copy of the history, and its logs may quote the key.
            shutil.rmtree(self._run.backend(one.name) / "work", ignore_errors=True)
            if not keep_keys:
                self._run.delete_key(one.name)
            return False
        return self._start_if_due(one, state)

    def _start_if_due(self, one: _Supervised, state: RunState) -> bool:
        if objection := self._elsewhere.get(one.name) or one.rules.lasting_objection(state):
            self._report(one, objection, queued=True, stuck=True)
            return False
        if not one.rules.is_due(state, one.progress):
            return False
        destination = state.spec.destinations[one.name]
        key = self._key(one.name, destination)
        if objection := one.rules.objection(state, key):
            self._report(one, objection, queued=True)
            return False
        if destination != one.destination or key != one.key:
            one.destination = destination
            one.key = key
            one.forget_failures()
        if self._clock() >= one.retry_at and one.failures < _MOST_FAILURES:
            self._start_child(one, state)
        return one.failures < _MOST_FAILURES

    def _start_child(self, one: _Supervised, state: RunState) -> None:
        if one.progress.stuck:  # or `sync` would take the old verdict for that of the try which it asked for
            self._report(one, None)
        if not self._slots.acquire(self._run.user, id(one), urgent=one.had_ended_when_served != state.settled):
            if not one.progress.error:
                busy = f"waiting for one of the daemon's {self._settings.max_exporters} exporters"
                self._report(one, busy, queued=True)
            return
        one.had_ended_when_served = state.settled
        assignment = Assignment(
            run="../..",  # from the child's working directory, since the two may decode paths differently
            backend=one.name,
            key=one.key,
            timeout=self._settings.vendor_timeout,
            thin_after=self._settings.thin_after,
            destination=state.spec.destinations[one.name],
        )
        try:
            one.child = self._start(self._run.backend(one.name), one.rules.program(state), assignment)
            one.started = self._clock()
            one.was_asked_to_stop = one.is_overdue = one.was_asked_again = False
        except OSError:
            self._slots.release(self._run.user)
            one.retry_at = self._clock() + 5
            log.exception("cannot start the %s exporter of %r", one.name, self._run.id)

    def _key(self, name: BackendName, destination: Destination) -> str | None:
        return None if destination.offline else self._routing.key(self._run, name, destination.url)

    def _watch(self, one: _Supervised, child: Child, destination: Destination) -> None:
        has_moved = destination != one.destination or self._key(one.name, destination) != one.key
        if has_moved or one.name in self._elsewhere or self._should_give_way(one, destination):
            one.ask_to_stop()
        if child.silent_for() > self._settings.vendor_timeout:
            one.is_overdue = True
            child.kill()

    def _should_give_way(self, one: _Supervised, destination: Destination) -> bool:
        """When others wait, exporters take turns, and one whose vendor is failing gives way soon."""
        if destination.offline or one.is_uploading or one.was_asked_to_stop:  # the first two would have to start over
            return False
        is_failing = one.progress.is_failing
        turn = _SHORT_TURN if is_failing else _TURN
        return self._clock() - one.started > turn and self._slots.should_give_way(failing=is_failing)

    def _plan_retry(self, one: _Supervised, code: int) -> None:
        if one.was_asked_to_stop or code in (0, SEARCHING) or (code == STUCK and one.was_asked_again):
            return
        if code == STUCK:
            self._report(one, one.progress.error, queued=True, stuck=True)
        elif one.is_overdue:
            self._report(one, f"the SDK did not return within {self._settings.vendor_timeout:g} s")
        elif code < 0:
            self._report(one, f"the exporter ended with signal {-code}")
        elif not one.progress.error:
            self._report(one, f"the exporter ended with code {code}; see {self._run.backend(one.name) / 'log'}")
        one.failures = _MOST_FAILURES if code == STUCK else one.failures + 1
        one.retry_at = self._clock() + back_off(one.failures, _LONGEST_BACK_OFF)
        log.warning("%s of %r: %s", one.name, self._run.id, one.progress.error)

    def _report(self, one: _Supervised, error: str | None, *, queued: bool = False, stuck: bool = False) -> None:
        progress = one.progress
        if progress.error != error or progress.stuck != stuck:
            progress.error = error
            progress.queued = queued
            progress.stuck = stuck
            progress.save(self._run)

    def _reap(self, one: _Supervised, patience: float = 0.0) -> None:
        child = one.child
        if child is None:
            return
        one.child = None
        try:
            child.reap(patience)
        finally:
            self._slots.release(self._run.user)

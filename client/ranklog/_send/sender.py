"""The thread that keeps one writer's spool flowing. Training never waits for it unasked."""

import itertools
import threading
import time
from typing import Protocol

from .._base import RanklogError, RefusedError, UnreachableError, back_off, suppress, until, warn_once
from .._base.wakeup import Wakeup
from .._contract.protocol import Ack, Status
from .._link.delivery import SpoolDelivery

_PATIENCE = 10.0  # a private daemon needs a moment to start, and that is worth no warning
_LONGEST_PAUSE = 2.0
_HELD_PAUSE = 0.25


class Sendable(Protocol):
    """The sender's view of its writer."""

    def is_held(self) -> bool:
        """Whether nothing may be sent yet."""

    def poll(self) -> tuple[Status, bool]:
        """The status to send, and whether every accepted value is in the spool by now."""

    def acknowledged(self, ack: Ack) -> None: ...

    def unanswered(self) -> None: ...

    def delivered(self) -> bool:
        """The daemon has everything so far. Return True to end the thread."""


class Sender:
    """Repeats a delivery's step on a thread, and backs off while the daemon is away."""

    def __init__(self, delivery: SpoolDelivery, source: Sendable, *, private: bool) -> None:
        self.error: RanklogError | None = None
        self.done = False
        self.quiet = False
        """Its caller may yet raise a refusal, so "training goes on" would be untrue."""
        self.is_mute = False
        """Another rank of this node warns for it."""
        self._delivery = delivery
        self._source = source
        self._patience = _PATIENCE if private else 0.0
        self._wakeup = Wakeup()
        self._requests = itertools.count(1)
        self._wanted = self._served = 0
        self._stopped = False
        self._asking_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="ranklog-sender", daemon=True)

    def start(self) -> None:
        # No thread can start during interpreter shutdown; the spool is then delivered as an orphan.
        with suppress(RuntimeError):
            self._thread.start()

    def stop(self) -> bool:
        """Return whether it has stopped. It cannot while it waits for a reply."""
        self._stopped = True
        self.wake()
        return until(lambda: not self._thread.is_alive(), 2)

    def wake(self) -> None:
        self._wakeup.wake()

    def flush(self, timeout: float, *, patient: bool = True) -> bool:
        """Unless `patient`, give up as soon as the daemon seems to be down."""
        self._wanted = request = next(self._requests)
        self.wake()
        until(
            lambda: self._served >= request or self.done or (self.hopeless if patient else self.is_unanswered), timeout
        )
        return self._served >= request or self.done

    @property
    def hopeless(self) -> bool:
        """Waiting will not help: a person must act."""
        refused = isinstance(self.error, RefusedError) and not self.error.may_pass
        return refused or not (self.done or self._thread.is_alive())

    @property
    def is_unanswered(self) -> bool:
        """The daemon seems to be down, and not just busy or starting."""
        waited = time.monotonic() - (self._asking_since or time.monotonic())
        return self.hopeless or waited >= (self._patience if isinstance(self.error, UnreachableError) else _PATIENCE)

    def _run(self) -> None:
        failing_since = None
        failures = 0
        while not (self._stopped or self.done):
            try:
                greeting = self._delivery.is_greeting
                self._asking_since = self._asking_since or time.monotonic()
                pause = self._step()
                if not greeting:  # a daemon may take every hello and still refuse the data
                    self.error = self._asking_since = failing_since = None
                    failures = 0
            except Exception as error:  # whatever went wrong, the spool keeps the data for the next try
                self.error = error if isinstance(error, RanklogError) else RanklogError(f"cannot send: {error!r}")
                failing_since = failing_since or time.monotonic()
                outage = time.monotonic() - failing_since
                if not (self.quiet or self.is_mute) and (self.hopeless or outage >= self._patience):
                    topic = getattr(error, "code", type(error))
                    warn_once(topic, f"{self.error}. Training goes on; the data waits in the spool.")
                self._source.unanswered()
                if outage >= self._patience:
                    failures += 1
                pause = back_off(failures, _LONGEST_PAUSE, first=0.007)
            if pause and not self.done:
                self._wakeup.rest(pause)

    def _step(self) -> float:
        """Return how long to rest."""
        if self._source.is_held():
            self._asking_since = None
            return _HELD_PAUSE
        wanted = self._wanted
        status, complete = self._source.poll()
        before = self._delivery.ack, self._delivery.position
        drained = self._delivery.step(status)
        ack = self._delivery.ack
        assert ack is not None
        self._source.acknowledged(ack)
        if not drained:
            return 0.005 if before == (ack, self._delivery.position) else 0.0
        if complete:
            self._served = wanted
            self.done = status.ending is not None and self._source.delivered()
        return ack.interval if complete or self._wanted == self._served else 0.005

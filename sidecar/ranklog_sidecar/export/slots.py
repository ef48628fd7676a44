"""The cap on exporter processes, shared fairly."""

import math
import threading
import time
from collections import Counter
from typing import NamedTuple

_STALE = 5.0  # whoever still waits asks again sooner than this
# Each new exporter costs the vendor several queries, so the daemon as a whole changes them no faster than this.
_BETWEEN_CHANGES = 15.0
_BETWEEN_URGENT_CHANGES = 1.0


class _Asker(NamedTuple):
    """A backend that waits for an exporter."""

    user: str
    urgent: bool
    asked: float


class Slots:
    """Says who may start an exporter, and who should give one up."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._held: Counter[str] = Counter()
        self._waiting: dict[object, _Asker] = {}
        self._changed = -math.inf

    @property
    def used(self) -> int:
        return self._held.total()

    @property
    def waiting(self) -> int:
        with self._lock:
            self._forget_stale()
            return len(self._waiting)

    def acquire(self, user: str, asker: object, *, urgent: bool = False) -> bool:
        with self._lock:
            self._waiting[asker] = _Asker(user, urgent, time.monotonic())
            if asker not in self._queue()[: self._count - self.used]:
                return False
            del self._waiting[asker]
            self._held[user] += 1
            return True

    def should_give_way(self, *, failing: bool) -> bool:
        """Asked for an exporter whose turn is over."""
        with self._lock:
            if not (queue := self._queue()[self._count - self.used :]):
                return False
            pause = _BETWEEN_URGENT_CHANGES if failing or self._waiting[queue[0]].urgent else _BETWEEN_CHANGES
            if time.monotonic() - self._changed < pause:
                return False
            self._changed = time.monotonic()
            return True

    def release(self, user: str) -> None:
        with self._lock:
            self._held[user] -= 1

    def _queue(self) -> list[object]:
        """The user with the fewest exporters goes first, then what is urgent, and then whoever has waited longest."""
        self._forget_stale()
        places = {asker: (self._held[entry.user], not entry.urgent) for asker, entry in self._waiting.items()}
        return sorted(places, key=places.__getitem__)

    def _forget_stale(self) -> None:
        now = time.monotonic()
        self._waiting = {asker: entry for asker, entry in self._waiting.items() if now - entry.asked < _STALE}

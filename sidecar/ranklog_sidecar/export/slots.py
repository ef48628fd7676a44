"""The cap on exporter processes, shared fairly."""

from __future__ import annotations

import threading
import time
from collections import Counter

_STALE = 5.0  # whoever still waits asks again sooner than this


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._held: Counter[str] = Counter()
        self._waiting: dict[object, tuple[str, float]] = {}

    @property
    def used(self) -> int:
        return self._held.total()

    @property
    def waiting(self) -> int:
        with self._lock:
            self._forget_stale()
            return len(self._waiting)

    def acquire(self, user: str, asker: object) -> bool:
        """The user with the fewest exporters goes first, and then whoever has waited longest."""
        with self._lock:
            self._forget_stale()
            self._waiting[asker] = user, time.monotonic()
            queue = sorted(self._waiting, key=lambda each: self._held[self._waiting[each][0]])
            if asker not in queue[: self._count - self.used]:
                return False
            del self._waiting[asker]
            self._held[user] += 1
            return True

    def release(self, user: str) -> None:
        with self._lock:
            self._held[user] -= 1

    def _forget_stale(self) -> None:
        now = time.monotonic()
        self._waiting = {asker: entry for asker, entry in self._waiting.items() if now - entry[1] < _STALE}

"""Bounds the memory that each user's unanswered requests hold."""

import threading
from collections import Counter

from ranklog._base import RefusedError

_MOST_BYTES = 64 * 2**20


class InFlight:
    """Counts their bytes, from any thread."""

    def __init__(self) -> None:
        self._bytes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, user: str, size: int, *, held: int = 0) -> None:
        """`held` is what the same request has added before, which never counts against it."""
        with self._lock:
            if self._bytes[user] - held > _MOST_BYTES:
                raise RefusedError("it is behind with this user's requests", "busy")
            self._bytes[user] += size

    def remove(self, user: str, size: int) -> None:
        with self._lock:
            self._bytes[user] -= size

"""Cuts a thread's rest short, from any thread or from a signal handler."""

import threading

from .debugging import suppress


class Wakeup:
    """A bare lock, since `threading.Event` is not re-entrant and `SimpleQueue.get` can miss its time-out for ever."""

    def __init__(self) -> None:
        self._asleep = threading.Lock()
        self._asleep.acquire()

    def wake(self) -> None:
        """End the present rest, or else the next one."""
        if self._asleep.locked():
            with suppress(RuntimeError):  # another caller came in between
                self._asleep.release()

    def rest(self, seconds: float) -> bool:
        """Return whether it was woken."""
        return self._asleep.acquire(timeout=seconds)

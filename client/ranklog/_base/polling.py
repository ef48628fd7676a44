"""Waits for a condition."""

import time
from collections.abc import Callable


def until(condition: Callable[[], object], timeout: float, pause: float = 0.001) -> bool:
    """Polls, since a signal handler that waits on a condition variable can deadlock its own thread."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = max(pause, min(pause * 1.5, 0.02))
    return True

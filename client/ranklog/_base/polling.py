"""Waits for a condition, or before the next try."""

import random
import time
from collections.abc import Callable

_chance = random.SystemRandom()  # the script's own generator must not move


def until(
    condition: Callable[[], object], timeout: float, pause: float = 0.001, *, longest_pause: float = 0.02
) -> bool:
    """Polls, since a signal handler that waits on a condition variable can deadlock its own thread."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = max(pause, min(pause * 1.5, longest_pause))
    return True


def back_off(failures: int, longest: float, *, first: float = 0.5) -> float:
    """Exponential, with jitter so that many do not return to a recovering server together."""
    return min(longest, first * 1.5 ** min(failures, 30)) * _chance.uniform(0.5, 1.0)

"""The sections that `Run.timer` measures. Their recent times travel with the heartbeats, and not in the spool."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from .._base import warn_once
from .._contract.vitals import MOST_LAPS, MOST_SECTIONS, Lap

_MOST_PER_BEAT = 8  # so that a heartbeat fits in the smallest frame


class Timers:
    """The recent laps of each timed section."""

    def __init__(self) -> None:
        self._laps: dict[str, deque[Lap]] = {}
        self._changed: dict[str, None] = {}

    def add(self, section: str, seconds: float) -> None:
        if (laps := self._laps.get(section)) is None:
            if len(self._laps) >= MOST_SECTIONS:
                warn_once("timers", f"only {MOST_SECTIONS} sections are timed; give timer() fixed names")
                return
            laps = self._laps[section] = deque(maxlen=MOST_LAPS)
        laps.append(Lap(laps[-1].number + 1 if laps else 0, time.time(), seconds))
        self._changed[section] = None

    @contextmanager
    def timing(self, section: str) -> Iterator[None]:
        """A section that raises is not counted: it was cut short."""
        start = time.perf_counter()
        yield
        self.add(section, time.perf_counter() - start)

    def news(self) -> dict[str, list[Lap]]:
        """The recent laps of the sections that have run since the last call."""
        sections = list(self._changed)[:_MOST_PER_BEAT]
        for section in sections:
            del self._changed[section]
        return {section: list(self._laps[section].copy()) for section in sections}

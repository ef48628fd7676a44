"""What one account may use of a shared daemon. The home's owner has no quota."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ranklog._base import RefusedError

from ...model.detect.quota import Outlook
from ...settings import Settings
from ...store import LOCAL, disk_bytes

_BURST = 2.0  # seconds of requests that may come at once
_OVERDRAFT = 1.25
_SAMPLES = 180
_BETWEEN_SAMPLES = 60.0
_SHORTEST_TREND = 600.0


class _Sample(NamedTuple):
    """The bytes that an account had on disk at one time."""

    time: float
    used: int


class Quotas:
    """Counts each account's requests and bytes, and refuses those over its limits."""

    def __init__(self, runs: Path, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._runs = runs
        self._settings = settings
        self._lock = threading.Lock()
        self._buckets: dict[str, tuple[float, float]] = {}
        """For each user, the requests that are left, and when they were counted."""
        self._bytes: Counter[str] = Counter()
        self._files: Counter[str] = Counter()
        """The bytes uploaded since the last measurement. Numbers are not counted so, as they shrink a great deal."""
        self._samples: dict[str, deque[_Sample]] = {}
        self._clock = clock
        self._writing = {directory.name for directory in runs.glob("*")} - {LOCAL.name}

    def count_request(self, user: str) -> None:
        if user == LOCAL.name:
            return
        rate = self._settings.quota_requests
        now = time.monotonic()
        with self._lock:
            tokens, then = self._buckets.get(user, (rate * _BURST, now))
            tokens = min(rate * _BURST, tokens + (now - then) * rate)
            left = tokens - 1 if tokens >= 1 else tokens
            self._buckets[user] = left, now
        if tokens < 1:
            raise RefusedError(f"{user} is over the quota of {rate} requests a second (quota_requests)", "busy")

    def count_bytes(self, user: str, size: int, *, is_file: bool = False) -> None:
        """Past the quota, numbers go on for a while, since their runs keep less of them."""
        if user == LOCAL.name or not size:
            return
        self._writing.add(user)
        limit = self._settings.quota_disk
        used = self._bytes[user] + self._files[user]
        if used >= limit * (1 if is_file else _OVERDRAFT):
            raise RefusedError(
                f"{user}'s runs fill the disk quota of {limit.human_readable()} (quota_disk); ask the admin",
                "quota",
            )
        if is_file:
            self._files[user] += size

    def outlook(self, user: str) -> Outlook | None:
        if not (samples := self._samples.get(user)):
            return None
        then, before = samples[0]
        now = self._clock()
        used = self._bytes[user]
        limit = self._settings.quota_disk
        rate = (used - before) / (now - then) if now - then >= _SHORTEST_TREND else 0
        if used >= limit:
            return Outlook(limit.human_readable(), 0)
        return Outlook(limit.human_readable(), (limit - used) / rate if rate > 0 else math.inf)

    def check_open_runs(self, user: str, count: int) -> None:
        if user != LOCAL.name and count >= (limit := self._settings.quota_open_runs):
            raise RefusedError(f"{user} has {limit} runs open already (quota_open_runs); finish one first", "quota")

    def measure(self) -> None:
        """See what is on disk, for the users who wrote since last time."""
        writing = self._writing
        self._writing = set()
        for user in writing:
            self._bytes[user] = disk_bytes(self._runs / user)
            self._files[user] = 0
            samples = self._samples.setdefault(user, deque(maxlen=_SAMPLES))
            now = self._clock()
            if not samples or now - samples[-1].time >= _BETWEEN_SAMPLES:
                samples.append(_Sample(now, self._bytes[user]))

"""What one account may use of a shared daemon. The home's owner has no quota."""

import threading
import time
from collections import Counter
from pathlib import Path

from ranklog._base import RefusedError

from ...settings import Settings
from ...store import LOCAL, disk_bytes

_BURST = 2.0  # seconds of requests that may come at once


class Quotas:
    """Counts each account's requests and bytes, and refuses those over its limits."""

    def __init__(self, runs: Path, settings: Settings) -> None:
        self._runs = runs
        self._settings = settings
        self._lock = threading.Lock()
        self._buckets: dict[str, tuple[float, float]] = {}
        self._bytes: Counter[str] = Counter()
        self._writing = {directory.name for directory in runs.glob("*")} - {LOCAL.name}

    def count_request(self, user: str) -> None:
        if user == LOCAL.name:
            return
        rate, now = self._settings.quota_requests, time.monotonic()
        with self._lock:
            tokens, then = self._buckets.get(user, (rate * _BURST, now))
            tokens = min(rate * _BURST, tokens + (now - then) * rate)
            self._buckets[user] = tokens - (tokens >= 1), now
        if tokens < 1:
            raise RefusedError(f"{user} is over the quota of {rate} requests a second (quota_requests)", "busy")

    def count_bytes(self, user: str, size: int) -> None:
        if user == LOCAL.name or not size:
            return
        self._writing.add(user)
        if self._bytes[user] >= (limit := self._settings.quota_disk):
            raise RefusedError(
                f"{user}'s runs fill the disk quota of {limit.human_readable()} (quota_disk); ask the admin",
                "quota",
            )
        self._bytes[user] += size

    def check_open_runs(self, user: str, count: int) -> None:
        if user != LOCAL.name and count >= (limit := self._settings.quota_open_runs):
            raise RefusedError(f"{user} has {limit} runs open already (quota_open_runs); finish one first", "quota")

    def measure(self) -> None:
        """Replace the running estimates with what is on disk, for the users who wrote since last time."""
        writing, self._writing = self._writing, set()
        for user in writing:
            self._bytes[user] = disk_bytes(self._runs / user)

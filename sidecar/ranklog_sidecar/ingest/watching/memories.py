"""Follows the memory of each host and GPU of a run, from its ranks' heartbeats and system figures."""

import re
from collections.abc import Iterable, Iterator

from cachetools import TTLCache

from ranklog._contract.records import System
from ranklog._contract.views import Alert
from ranklog._contract.vitals import Memory

from ...model.detect.alerts import Finding
from ...model.detect.memory import Gauge, Sample
from ...store.journal import Observation

_GPU = re.compile(r"gpu\.(\d{1,6})\.memory_percent")
_MOST_GAUGES = 8192
_FORGOTTEN_AFTER = 120.0


class Memories:
    """A gauge for each memory, by the name that begins its alert. A memory that is no longer heard of is forgotten."""

    def __init__(self) -> None:
        self._gauges = TTLCache[str, Gauge](_MOST_GAUGES, _FORGOTTEN_AFTER)

    def receive(self, host: str, memory: Memory, now: float) -> None:
        if memory.host_total:
            self._add(f"the memory of {host}", Sample(now, 1 - memory.host_free / memory.host_total))
        if memory.limit and memory.group_used:
            self._add(f"the job's memory limit on {host}", Sample(now, memory.group_used / memory.limit))

    def note_system_samples(self, observations: Iterable[Observation]) -> None:
        for each in observations:
            figures = each.record.data if isinstance(each.record, System) else {}
            for name, percent in figures.items():
                if found := _GPU.fullmatch(name):
                    self._add(f"the memory of GPU {found[1]} on {each.host}", Sample(each.record.time, percent / 100))

    def findings(self) -> Iterator[Finding]:
        for name, gauge in self._gauges.items():
            if climb := gauge.climb():
                yield Finding(name, Alert("memory", None, None, f"{name} {climb.describe()}"))

    def _add(self, name: str, sample: Sample) -> None:
        if 0 <= sample.share <= 1:
            gauge = self._gauges[name] = self._gauges.get(name) or Gauge()
            gauge.add(sample)

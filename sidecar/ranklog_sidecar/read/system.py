"""A run's system figures: every sample for tables, the latest for `show`, and curves for the page."""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ranklog._contract.queries import ShowMachines
from ranklog._contract.records import System
from ranklog._contract.views import SystemPage, SystemSample

from ..model.runtime import Runtime
from ..store.journal import LAST_STEP, Journal, Observation

if TYPE_CHECKING:
    from .reader import Reader

_PAGE = 20_000
_LOOKED_BACK = 5000
_MOST_A_RANK = 400
_MOST_SAMPLES = 20_000
_MOST_LINES = 24
_OF_A_PART = re.compile(r"(gpu|disk)\.([^.]+)\.(.+)")
_GB = 1e9
_MB = 1e6


class _Chart(NamedTuple):
    title: str
    unit: float
    is_rate: bool = False
    """The figure is stored as a running total, and shown by the second."""


_CHARTS = {
    "gpu.percent": _Chart("GPU utilisation, %", 1.0),
    "gpu.memory_bytes": _Chart("GPU memory, GB", _GB),
    "gpu.watts": _Chart("GPU power, W", 1.0),
    "gpu.celsius": _Chart("GPU temperature, °C", 1.0),
    "cpu_percent": _Chart("CPU, %", 1.0),
    "memory_bytes": _Chart("Host memory, GB", _GB),
    "disk_percent": _Chart("Disk space used, %", 1.0),
    "disk.read_bytes": _Chart("Disk reads, MB/s", _MB, is_rate=True),
    "disk.written_bytes": _Chart("Disk writes, MB/s", _MB, is_rate=True),
    "network_received_bytes": _Chart("Network in, MB/s", _MB, is_rate=True),
    "network_sent_bytes": _Chart("Network out, MB/s", _MB, is_rate=True),
}

Line = list[tuple[float, float]]


class MachineChart(Struct):
    """One figure, with a line for each host or GPU."""

    title: str
    lines: list[tuple[str, Line]]
    left_out: int
    """Of very many lines, only those with the highest peaks are given."""


class Machines(Struct):
    """All charts. A run that has logged no number has only the axis of time."""

    axis: str
    charts: list[MachineChart]
    is_thinned: bool = False


class _Placed(NamedTuple):
    """A sample, and where it lies on the charts' axis."""

    x: float
    observation: Observation
    record: System


def latest(journal: Journal) -> dict[str, dict[str, float]]:
    newest = journal.state().counts.observations
    by_rank = {rank: number for number, rank in journal.system_numbers(newest - _LOOKED_BACK, newest)}
    hosts: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for observation, record in _samples(journal.observations_at(by_rank.values())):
        hosts[observation.host] |= record.data
    return dict(sorted(hosts.items()))


def page(journal: Journal, reader: Reader, after: int) -> SystemPage:
    numbers = [number for number, _ in journal.system_numbers(after, LAST_STEP, _PAGE)]
    samples = list(_samples(journal.observations_at(numbers)))
    times, steps = _step_times(journal, reader) if samples else ([], [])
    runtime = Runtime(reader.roster)
    found = []
    for observation, record in samples:
        before = bisect.bisect_right(times, record.time)
        step = int(steps[before - 1]) if before else None
        found.append(SystemSample(observation.host, record.time, step, record.data, runtime.attempt_at(record.time)))
    return SystemPage(found, numbers[-1] if len(numbers) == _PAGE else None)


def machines(journal: Journal, reader: Reader, query: ShowMachines) -> Machines:
    import numpy as np

    times, steps = _step_times(journal, reader) if query.axis == "step" else ([], [])
    axis = "step" if len(times) > 1 else "time"
    runtime = Runtime(reader.roster)

    def placed(numbers: list[int]) -> list[_Placed]:
        samples = list(_samples(journal.observations_at(numbers)))
        moments = [record.time for _, record in samples]
        xs = np.rint(np.interp(moments, times, steps)).tolist() if axis == "step" else map(runtime.at, moments)
        return [_Placed(x, observation, record) for x, (observation, record) in zip(xs, samples, strict=True)]

    numbers = journal.system_numbers(0, LAST_STEP)
    samples = placed(_thinned(numbers))
    if query.window and axis == query.axis and len(samples) < len(numbers):
        left, right = query.window
        after = max((each.observation.number for each in samples if each.x < left), default=1) - 1
        upto = min((each.observation.number for each in samples if each.x > right), default=LAST_STEP)
        numbers = [(number, rank) for number, rank in numbers if after < number <= upto]
        samples = placed(_thinned(numbers))
    return Machines(axis, list(_charts(samples)), len(samples) < len(numbers))


def _samples(observations: Sequence[Observation]) -> Iterator[tuple[Observation, System]]:
    return ((each, each.record) for each in observations if isinstance(each.record, System))


def _step_times(journal: Journal, reader: Reader) -> tuple[Sequence[float], Sequence[float]]:
    """When each step was reached, by the key that has come furthest."""
    from . import lines

    for series in sorted(reader.series.values(), key=lambda each: (-each.step, each.id))[:8]:
        rows = lines.of_rows(journal, reader, series.key)
        if len(rows):
            return list(itertools.accumulate(rows.times.tolist(), max)), rows.order.tolist()
    return [], []


def _thinned(numbers: Sequence[tuple[int, int]]) -> list[int]:
    """Choose evenly spaced samples of each rank, counting back from its last, and return their numbers."""
    by_rank = defaultdict(list)
    for number, rank in numbers:
        by_rank[rank].append(number)
    most = max(16, min(_MOST_A_RANK, _MOST_SAMPLES // max(1, len(by_rank))))
    return [number for own in by_rank.values() for number in own[:: -math.ceil(len(own) / most)]]


def _charts(samples: Sequence[_Placed]) -> Iterator[MachineChart]:
    lines: defaultdict[str, defaultdict[str, Line]] = defaultdict(lambda: defaultdict(list))
    totals: dict[tuple[str, str], tuple[float, float]] = {}
    for x, observation, record in sorted(samples, key=lambda each: each.record.time):
        for name, value in record.data.items():
            figure, whose = _figure_and_owner(name, observation.host)
            chart = _CHARTS.get(figure)
            if chart is None or not math.isfinite(value):
                continue
            if not chart.is_rate:
                lines[figure][whose].append((x, value / chart.unit))
                continue
            then, before = totals.get((figure, whose), (math.inf, 0.0))
            totals[figure, whose] = record.time, value
            if record.time > then and value >= before:  # a total begins anew with each process
                lines[figure][whose].append((x, (value - before) / (record.time - then) / chart.unit))
    for figure in filter(lines.__contains__, _CHARTS):
        yield _chart(_CHARTS[figure].title, lines[figure])


def _chart(title: str, lines: dict[str, Line]) -> MachineChart:
    peaks = {whose: max(y for _, y in points) for whose, points in lines.items()}
    highest = sorted(peaks, key=lambda whose: -peaks[whose])[:_MOST_LINES]
    shown = [(whose, [(x, float(f"{y:.5g}")) for x, y in lines[whose]]) for whose in sorted(highest)]
    return MachineChart(title, shown, left_out=len(lines) - len(shown))


def _figure_and_owner(name: str, host: str) -> tuple[str, str]:
    if (found := _OF_A_PART.fullmatch(name)) is None:
        return name, host
    kind, part, figure = found.groups()
    return f"{kind}.{figure}", f"{host}, GPU {part}" if kind == "gpu" else f"{host}, {part}"

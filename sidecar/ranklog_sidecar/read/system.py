"""A run's system figures: every sample for tables, the latest for `show`, and curves for the page."""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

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
_CHARTS = {
    "gpu.percent": ("GPU utilisation, %", 1.0),
    "gpu.memory_bytes": ("GPU memory, GB", _GB),
    "gpu.watts": ("GPU power, W", 1.0),
    "gpu.celsius": ("GPU temperature, °C", 1.0),
    "cpu_percent": ("CPU, %", 1.0),
    "memory_bytes": ("Host memory, GB", _GB),
    "disk_percent": ("Disk space used, %", 1.0),
    "disk.read_bytes": ("Disk reads, MB/s", _MB),
    "disk.written_bytes": ("Disk writes, MB/s", _MB),
    "network_received_bytes": ("Network in, MB/s", _MB),
    "network_sent_bytes": ("Network out, MB/s", _MB),
}
"""Each figure's title and unit. Those by the second are stored as totals."""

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

    def placed(numbers: list[int]) -> list[tuple[float, Observation, System]]:
        samples = list(_samples(journal.observations_at(numbers)))
        moments = [record.time for _, record in samples]
        xs = np.rint(np.interp(moments, times, steps)).tolist() if axis == "step" else map(runtime.at, moments)
        return [(x, *sample) for x, sample in zip(xs, samples, strict=True)]

    numbers = journal.system_numbers(0, LAST_STEP)
    samples = placed(_thinned(numbers))
    if query.window and axis == query.axis and len(samples) < len(numbers):
        after = max((each.number for x, each, _ in samples if x < query.window[0]), default=1) - 1
        upto = min((each.number for x, each, _ in samples if x > query.window[1]), default=LAST_STEP)
        numbers = [pair for pair in numbers if after < pair[0] <= upto]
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
    """Evenly, and with each rank's last."""
    by_rank = defaultdict(list)
    for number, rank in numbers:
        by_rank[rank].append(number)
    most = max(16, min(_MOST_A_RANK, _MOST_SAMPLES // max(1, len(by_rank))))
    return [number for own in by_rank.values() for number in own[:: -math.ceil(len(own) / most)]]


def _charts(samples: Sequence[tuple[float, Observation, System]]) -> Iterator[MachineChart]:
    lines: defaultdict[str, defaultdict[str, Line]] = defaultdict(lambda: defaultdict(list))
    totals: dict[tuple[str, str], tuple[float, float]] = {}
    for x, observation, record in sorted(samples, key=lambda each: each[2].time):
        for name, value in record.data.items():
            figure, whose = _figure_and_owner(name, observation.host)
            if figure not in _CHARTS or not math.isfinite(value):
                continue
            title, unit = _CHARTS[figure]
            if not title.endswith("/s"):
                lines[figure][whose].append((x, value / unit))
                continue
            then, before = totals.get((figure, whose), (math.inf, 0.0))
            totals[figure, whose] = record.time, value
            if record.time > then and value >= before:  # a total begins anew with each process
                lines[figure][whose].append((x, (value - before) / (record.time - then) / unit))
    for figure in filter(lines.__contains__, _CHARTS):
        highest = sorted(lines[figure].items(), key=lambda line: -max(y for _, y in line[1]))[:_MOST_LINES]
        shown = [(whose, [(x, float(f"{y:.5g}")) for x, y in points]) for whose, points in sorted(highest)]
        yield MachineChart(_CHARTS[figure][0], shown, len(lines[figure]) - len(shown))


def _figure_and_owner(name: str, host: str) -> tuple[str, str]:
    if (found := _OF_A_PART.fullmatch(name)) is None:
        return name, host
    kind, part, figure = found.groups()
    return f"{kind}.{figure}", f"{host}, GPU {part}" if kind == "gpu" else f"{host}, {part}"

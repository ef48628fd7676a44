"""Whether ten times the work takes ten times the time, and no more memory."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from benchmarks.crowd import gather
from benchmarks.ingest import Flood, flood
from benchmarks.report import Line
from benchmarks.simulated import Plan
from benchmarks.trackers import rig

ROUNDS = 3


def of_steps(steps: int) -> Flood:
    with rig() as (lab, _, _):
        return flood(lab, steps)


def compared(measure: str, small: list[float], large: list[float]) -> Line:
    before, after = statistics.median(small), statistics.median(large)
    times = f"{before:.2f} s and {after:.2f} s"
    return Line(measure, times, "", f"{after / before:.1f} times", "12 times", after <= 12 * before)


def measure() -> Iterator[Line]:
    small, large = ([of_steps(steps) for _ in range(ROUNDS)] for steps in (40_000, 400_000))
    yield compared("40,000 and 400,000 steps", [each.seconds for each in small], [each.seconds for each in large])
    before, after = (statistics.median(each.megabytes for each in floods) for floods in (small, large))
    result = f"{(after - before) / 360_000 * 1e6:.0f} bytes a step"
    yield Line(
        "The daemon's peak memory in those",
        f"{before:.0f} and {after:.0f} MB",
        "",
        result,
        "flat",
        after < 1.25 * before,
    )
    for measure, plans in {
        "100 and 1,000 ranks": (Plan(1, 100, 400, 10, 0), Plan(1, 1000, 400, 10, 0)),
        "4 and 40 runs at once": (Plan(4, 4, 2000, 10, 0), Plan(40, 4, 2000, 10, 0)),
    }.items():
        yield compared(measure, *([gather(plan).seconds for _ in range(ROUNDS)] for plan in plans))

"""What importing a tracker and opening a run costs a rank, in time and in memory."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.report import Line, below_vendors
from benchmarks.trackers import OPEN, rig

ROUNDS = 7
# Every module that a tracker needs counts against it, unless `beforehand` has imported it.
MEASURE = """
import os, time
{beforehand}
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
before, start = resident(), time.perf_counter()
{opening}
seconds = time.perf_counter() - start
for step in range(1000):
    log({{f"metric_{{n}}": step * 0.001 for n in range(10)}}, step=step)
time.sleep(1.5)
open("cost", "w").write(str([seconds, resident() - before])); os._exit(0)
"""


def cost(tracker: str, *, daemon: bool, beforehand: str = "") -> list[float]:
    with rig() as (lab, _, _):
        if daemon:
            lab.serve()
        lab.start(sys.executable, "-c", MEASURE.format(beforehand=beforehand, opening=OPEN[tracker])).wait()
        return lab.load("cost")


def median_costs(beforehand: str) -> tuple[dict[str, float], dict[str, float]]:
    """Seconds and megabytes, by tracker."""
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    memory: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for tracker in OPEN:
            taken, added = cost(tracker, daemon=tracker == "ranklog", beforehand=beforehand)
            seconds[tracker].append(taken)
            memory[tracker].append(added)
    return (
        {tracker: statistics.median(each) for tracker, each in seconds.items()},
        {tracker: statistics.median(each) for tracker, each in memory.items()},
    )


def measure() -> Iterator[Line]:
    seconds, memory = median_costs(beforehand="")
    yield below_vendors("Import and `init()`, daemon running", seconds, "{:.3f} s", 6)
    cold = [cost("ranklog", daemon=False)[0] for _ in range(ROUNDS)]
    result = f"{max(cold):.3f} s at worst"
    yield Line(
        "The same, with no daemon yet", f"{statistics.median(cold):.3f} s", "", result, "0.3 s", max(cold) <= 0.3
    )
    yield below_vendors("Memory added to a rank", memory, "{:.1f} MB", 3)
    _, memory = median_costs(beforehand="import torch")
    yield below_vendors("The same, after `import torch`", memory, "{:.1f} MB", 3)

"""What importing a tracker and opening a run costs a rank, in time and in memory."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.report import Line, below_vendors
from benchmarks.trackers import OPEN, rig

ROUNDS = 7
# Nothing is imported beforehand, so every module that a tracker needs counts against it.
MEASURE = """
import os, time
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


def cost(tracker: str, *, daemon: bool) -> list[float]:
    with rig() as (lab, _, _):
        if daemon:
            lab.serve()
        lab.start(sys.executable, "-c", MEASURE.format(opening=OPEN[tracker])).wait()
        return lab.load("cost")


def measure() -> Iterator[Line]:
    costs: defaultdict[str, list[list[float]]] = defaultdict(list)
    cold = []
    for _ in range(ROUNDS):
        for tracker in OPEN:
            costs[tracker].append(cost(tracker, daemon=tracker == "ranklog"))
        cold.append(cost("ranklog", daemon=False)[0])
    seconds, memory = ({name: statistics.median(c[n] for c in each) for name, each in costs.items()} for n in (0, 1))
    yield below_vendors("Import and `init()`, daemon running", seconds, "{:.3f} s", 6)
    result = f"{max(cold):.3f} s at worst"
    yield Line(
        "The same, with no daemon yet", f"{statistics.median(cold):.3f} s", "", result, "0.3 s", max(cold) <= 0.3
    )
    yield below_vendors("Memory added to a rank", memory, "{:.1f} MB", 3)

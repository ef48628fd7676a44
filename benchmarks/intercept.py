"""What interception costs: an unchanged `wandb.log`, and the start of a process that imports no tracker."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.report import Line
from benchmarks.trackers import OPEN, rig
from tests.support.lab import RANKLOG

ROUNDS = 5
INTERCEPT = *RANKLOG, "run", "--intercept"
CALLS = """
times = []
for step in range(3500):
    data = {f"train/metric_{n}": step * 0.001 + n for n in range(10)}
    start = time.perf_counter_ns()
    wandb.log(data)
    times.append((time.perf_counter_ns() - start) / 1000)
json.dump(times[500:], open("times", "w"))
os._exit(0)
"""
STARTS = """
import subprocess
plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
times = {"hooked": [], "plain": []}
for _ in range(200):
    for kind, environment in (("hooked", os.environ), ("plain", plain)):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], env=environment, check=True)
        times[kind].append((time.perf_counter() - start) * 1000)
json.dump(times, open("times", "w"))
"""


def measure() -> Iterator[Line]:
    calls: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for kind, prefix in (("ranklog", INTERCEPT), ("wandb", ())):
            with rig() as (lab, _, _):
                lab.serve()
                lab.start(*prefix, sys.executable, lab.unchanged(OPEN["wandb"] + CALLS), RANKLOG_EXIT_WAIT=0).wait()
                calls[kind] += lab.load("times")
    ours, theirs = (statistics.median(calls[kind]) for kind in ("ranklog", "wandb"))
    figures = f"{ours:.1f} µs", f"wandb {theirs:.1f} µs", f"{theirs / ours:.1f} times below wandb"
    yield Line("An intercepted `wandb.log` of ten floats, median", *figures, "20 times", theirs / ours >= 20)

    with rig() as (lab, _, _):
        lab.serve()
        lab.start(*INTERCEPT, sys.executable, lab.unchanged(STARTS)).wait()
        hooked, plain = (statistics.median(lab.load("times")[kind]) for kind in ("hooked", "plain"))
    figures = f"{plain:.1f} ms without, {hooked:.1f} ms with", "", f"{hooked - plain:+.1f} ms"
    yield Line("Interception, in a process that imports no tracker", *figures, "10 ms", hooked - plain < 10)

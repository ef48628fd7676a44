"""What interception costs: an unchanged `wandb.log`, its rows in the daemon, and the start of any other process."""

from __future__ import annotations

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

import psutil

from benchmarks.report import Line
from benchmarks.trackers import OPEN, rig
from ranklog_sidecar.store import Store
from tests.support.lab import RANKLOG, eventually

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

RANKS, STEPS = 4, 100_000
NATIVE = 'import ranklog\nrun = ranklog.init("bench", backends=[])\n'
UNCHANGED = 'import ranklog, wandb\nranklog.intercept()\nrun = wandb.init(project="bench")\n'
ROWS = """
keys, rank = [f"train/metric_{n}" for n in range(10)], int(os.environ["RANK"])
for key in keys:
    run.log({key: 0.5})  # so that the daemon has loaded all that it needs
for step in range(1000):
    run.log({key: step * 0.001 for key in keys})
touch(f"ready{rank}")
wait_for("go")
for step in range(STEPS):
    run.log({key: step * 0.001 + n + rank * SPREAD for n, key in enumerate(keys)})
run.finish()
"""


def daemon_seconds(opening: str, *, spread: int) -> float:
    """Its CPU time from the first row until the run has settled."""
    with rig() as (lab, _, _):
        lab.serve()
        source = f"{opening}STEPS, SPREAD = {STEPS}, {spread}{ROWS}"
        jobs = lab.ranks(source, RANKS, RANKLOG_BACKENDS="none")
        lab.wait_for(*(f"ready{rank}" for rank in range(RANKS)))
        time.sleep(1)
        daemon = psutil.Process(lab.daemon().pid)
        before = sum(daemon.cpu_times()[:2])
        lab.touch("go")
        for job in jobs:
            job.wait()
        (run,) = Store(lab.home).visible_to()
        eventually(lambda: run.state().settled)
        assert run.state().counts.entries >= STEPS
        return sum(daemon.cpu_times()[:2]) - before


def in_the_daemon() -> Iterator[Line]:
    for spread, ranks in enumerate(("agree", "differ, so that each gets a curve")):
        pairs = [[daemon_seconds(opening, spread=spread) for opening in (UNCHANGED, NATIVE)] for _ in range(ROUNDS)]
        ours, native = map(statistics.median, zip(*pairs, strict=True))
        figures = f"{ours:.2f} s", f"native {native:.2f} s", f"{ours / native:.2f} times native"
        yield Line(f"The daemon's CPU for intercepted ranks that {ranks}", *figures, "1.5 times", ours <= 1.5 * native)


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
    yield Line("An intercepted `wandb.log` of ten floats, median", *figures, "25 times", theirs / ours >= 25)
    yield from in_the_daemon()

    with rig() as (lab, _, _):
        lab.serve()
        lab.start(*INTERCEPT, sys.executable, lab.unchanged(STARTS)).wait()
        hooked, plain = (statistics.median(lab.load("times")[kind]) for kind in ("hooked", "plain"))
    figures = f"{plain:.1f} ms without, {hooked:.1f} ms with", "", f"{hooked - plain:+.1f} ms"
    yield Line("Interception, in a process that imports no tracker", *figures, "10 ms", hooked - plain < 10)

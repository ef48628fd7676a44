"""The time that one call holds the training loop."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.report import Line, below_vendors
from benchmarks.trackers import OPEN, rig

ROUNDS = 5
MEASURE = """
import torch
def timed(make, first):
    times = []
    for step in range(first, first + 3500):
        data = make(step)
        start = time.perf_counter_ns()
        log(data, step=step)
        times.append((time.perf_counter_ns() - start) / 1000)
    return times[500:]
def floats(step):
    return {f"train/metric_{n}": step * 0.001 + n for n in range(10)}
def tensors(step):
    return {key: torch.tensor(value) for key, value in floats(step).items()}
def mixed(step):
    return {"train": {f"metric_{n}": step + n if n % 2 else step * 0.001 for n in range(10)}}
times = {make.__name__: timed(make, 3500 * n) for n, make in enumerate((floats, tensors, mixed))}
json.dump(times, open("times", "w"))
os._exit(0)
"""


def measure() -> Iterator[Line]:
    times: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for tracker, opening in OPEN.items():
            with rig() as (lab, _, _):
                if tracker == "ranklog":
                    lab.serve()
                lab.python(opening + MEASURE).wait()
                for kind, values in lab.load("times").items():
                    times[kind][tracker] += values

    def percentile(kind: str, percent: int) -> dict[str, float]:
        return {name: statistics.quantiles(values, n=100)[percent - 1] for name, values in times[kind].items()}

    medians = percentile("floats", 50)
    rounds = [
        {name: statistics.median(values[3000 * n : 3000 * (n + 1)]) for name, values in times["floats"].items()}
        for n in range(ROUNDS)
    ]
    ratios = [min(each["wandb"], each["comet"]) / each["ranklog"] for each in rounds]
    yield below_vendors("`log()` of ten floats, median", medians, "{:,.1f} µs", 40)
    yield Line(
        "", "", "", f"{min(ratios):.0f} to {max(ratios):.0f} times by round", "40 times in each", min(ratios) >= 40
    )
    ratio = medians["trackio"] / medians["ranklog"]
    yield Line("", "", "", f"{ratio:.1f} times below trackio", "5 times", ratio >= 5)
    yield below_vendors("The same, 99th percentile", percentile("floats", 99), "{:,.1f} µs", 20)
    yield below_vendors("Ten CPU scalar tensors, median", percentile("tensors", 50), "{:,.1f} µs", 10)
    yield below_vendors("Ten nested floats and integers, median", percentile("mixed", 50), "{:,.1f} µs", None)

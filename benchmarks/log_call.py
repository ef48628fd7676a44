"""The time that one call with ten floats holds the training loop.  python -m benchmarks.log_call"""

from __future__ import annotations

import statistics

from .trackers import OPEN, rig

ROUNDS = 3
MEASURE = """
times = []
for step in range(5500):
    data = {f"train/metric_{n}": step * 0.001 + n for n in range(10)}
    start = time.perf_counter_ns()
    log(data, step=step)
    times.append(time.perf_counter_ns() - start)
report(times[500:])
os._exit(0)
"""


def measure(tracker: str) -> list[float]:
    with rig() as (lab, _, _):
        if tracker == "ranklog":
            lab.serve()
        (times,) = lab.python(OPEN[tracker] + MEASURE).wait().reports
    return [time / 1000 for time in times]


def main() -> None:
    times: dict[str, list[float]] = {tracker: [] for tracker in OPEN}
    for _ in range(ROUNDS):
        for tracker in OPEN:
            times[tracker] += measure(tracker)
    medians = {tracker: statistics.median(values) for tracker, values in times.items()}
    print("| Call | Median | 99th percentile |\n|---|---|---|")
    for tracker, values in times.items():
        print(f"| {tracker} | {medians[tracker]:.1f} µs | {statistics.quantiles(values, n=100)[98]:.1f} µs |")
    ratio = min(medians["wandb"], medians["comet"]) / medians["ranklog"]
    print(f"\nranklog's median is {ratio:.0f} times below the faster vendor's.")


if __name__ == "__main__":
    main()

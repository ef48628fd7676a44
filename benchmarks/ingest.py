"""How many values a second four ranks can log, counted until all are stored."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.report import Line
from benchmarks.trackers import OPEN, peak_megabytes, rig
from ranklog_sidecar.store import Store
from tests.support.lab import Lab, eventually

ROUNDS = 5
RANKS, KEYS = 4, 10
RANKLOG = 'run = ranklog.init("bench", backends=[])\nlog, finish = run.log, lambda: run.flush(600) or sys.exit(1)\n'
LOOP = """
keys, rank = [f"train/metric_{n}" for n in range(10)], int(os.environ["RANK"])
touch(f"ready{rank}")
wait_for("go")
for step in range(int(os.environ["STEPS"])):
    log({key: step * 0.001 + n + rank for n, key in enumerate(keys)}, step=step)
finish()
touch(f"done{rank}")
"""


class Flood(NamedTuple):
    seconds: float
    megabytes: float


def race(lab: Lab, opening: str, steps: int, **env: str) -> float:
    jobs = lab.ranks(opening + LOOP, RANKS, STEPS=steps, **env)
    lab.wait_for(*(f"ready{rank}" for rank in range(RANKS)))
    start = time.time()
    lab.touch("go")
    for job in jobs:
        job.wait()
    return max((lab.work / f"done{rank}").stat().st_mtime for rank in range(RANKS)) - start


def flood(lab: Lab, steps: int) -> Flood:
    """The last acknowledgement comes from the commit that closes the last cell, so reduction is in the time."""
    lab.serve()
    seconds = race(lab, RANKLOG, steps)
    (run,) = Store(lab.home).visible_to()
    assert run.state().counts.entries == steps
    eventually(lambda: run.state().settled)
    return Flood(seconds, peak_megabytes(lab.daemon().pid))


def measure() -> Iterator[Line]:
    ours, theirs = [], []
    for _ in range(ROUNDS):
        with rig() as (lab, _, _):
            ours.append(RANKS * KEYS * 150_000 / flood(lab, 150_000).seconds)
        with rig() as (lab, _, _):
            theirs.append(RANKS * KEYS * 15_000 / race(lab, OPEN["wandb"], 15_000, WANDB_MODE="offline"))
    rate, peer = statistics.median(ours), statistics.median(theirs)
    measure, result = "Four ranks, values committed and reduced a second", f"{rate / peer:.1f} times wandb"
    yield Line(measure, f"{rate:,.0f}", f"wandb offline {peer:,.0f}", result, "20 times", rate >= 20 * peer)

"""Plants seeded faults in real gloo jobs, and counts whom ranklog blames.  python -m benchmarks.blame [JOBS]"""

from __future__ import annotations

import contextlib
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ranklog_sidecar.model.detect.collectives import diagnose
from tests.support import native, planted
from tests.support.lab import Lab
from tests.support.simulated_hangs import hung_mesh

ROWS = {
    "Skips or never reaches a collective": ("hang", "skip"),
    "Another collective, or another size": ("other call", "larger", "smaller"),
    "A hang in a 2 x 2 mesh": ("hang",),
    "Less data": ("less data", "less data, finishes", "less data, exits"),
    "Holds the GIL, or is stopped": ("gil", "stopped"),
    "NCCL's watchdog aborts those that wait": ("hang",),
    "Slow, with no timers": ("slow",),
    "Healthy: long work on rank 0": ("evaluation", "checkpoint", "computing"),
    "Healthy: even or uneven steps": ("none", "uneven"),
}
PATIENCE = 60.0
OUTCOMES = ("right rank", "no rank named", "wrong rank", "no alert", "rank 0 is busy", "false alarm")

COST = """
import threading, psutil, torch, torch.distributed as dist
dist.init_process_group("gloo")
ranklog.init(id="job")
def seconds():
    ours = {thread.native_id for thread in threading.enumerate() if thread.name.startswith("ranklog")}
    return sum(int(open(f"/proc/self/task/{id}/schedstat").read().split()[0]) for id in ours) / 1e9
def steps(count):
    for _ in range(count):
        time.sleep(0.02)
        dist.all_reduce(torch.ones(100))
steps(int(os.environ["WARM_UP"]))
before = seconds()
steps(1000)
report((seconds() - before) / 1000)
dist.barrier()
"""


@contextlib.contextmanager
def new_lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Lab(Path(directory))) as lab:
        yield lab


def plan_of(seed: int) -> tuple[str, dict[str, Any]]:
    chance, row = random.Random(seed), list(ROWS)[seed % len(ROWS)]
    fault, is_mesh = ROWS[row][seed // len(ROWS) % len(ROWS[row])], "mesh" in row
    size = 4 if is_mesh else chance.choice((3, 4) if "Another" in row else (2, 3, 4))  # two that disagree are a tie
    plan = {"fault": fault, "size": size, "seed": seed, "mesh": is_mesh, "logs": chance.random() < 0.5}
    plan |= {"rank": 0 if "Healthy" in row else chance.randrange(size), "step": chance.randrange(20, 48), "pause": 8}
    plan |= {"ddp": not (is_mesh or "Another" in row) and chance.random() < 0.3, "delay": chance.uniform(0.02, 0.1)}
    return row, plan | {"steps": {"slow": 10**6, "none": 800, "uneven": 400}.get(fault, 50)}


def trial(seed: int) -> tuple[str, str]:
    row, plan = plan_of(seed)
    with new_lab() as lab:
        if "watchdog" in row:  # with no recorder, only what it prints can tell
            plan |= {"watchdog": str(native.build("watchdog", lab.path / "watchdog.so")), "ddp": False}
            lab.env |= {"TORCH_FR_BUFFER_SIZE": "0"}
        job, deadline = planted.start(lab, **plan), time.monotonic() + PATIENCE
        while job.process.poll() is None and time.monotonic() < deadline and ("Healthy" in row or not verdicts(lab)):
            time.sleep(0.3)
        time.sleep(2 if "watchdog" in row else 0)  # for the other ranks' watchdogs
        lab.runs()  # which delivers what the dead have left
        found = verdicts(lab)
    if not found:
        outcome = "no alert"
    elif "Healthy" in row:
        outcome = "rank 0 is busy" if all(text.startswith("rank 0 is busy") for _, text in found) else "false alarm"
    elif any(rank not in (None, plan["rank"]) for rank, _ in found):
        outcome = "wrong rank"
    else:
        outcome = "right rank" if any(rank is not None for rank, _ in found) else "no rank named"
    if outcome not in (("no alert", "rank 0 is busy") if "Healthy" in row else ("right rank",)):
        print(f"{plan}: {outcome}: {found}", file=sys.stderr)
    return row, outcome


def verdicts(lab: Lab) -> list[tuple[int | None, str]]:
    shown = lab.peek("job")
    alerts = [alert for alert in shown.get("alerts", ()) if alert["kind"] in ("stalled", "straggler")]
    return [(each["rank"], each["message"]) for each in (*alerts, shown.get("failure")) if each]


def cost_per_step(capture: str, warm_up: int = 100) -> float:
    """The CPU time of all of ranklog's threads in one rank."""
    with new_lab() as lab:
        return float(max(lab.torchrun(COST, 2, RANKLOG_CAPTURE=capture, WARM_UP=str(warm_up)).wait().reports))


def main(jobs: int) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with ThreadPoolExecutor(3) as pool:
        for row, outcome in pool.map(trial, range(jobs)):
            counts[row][outcome] += 1
    print(f"| Job | {' | '.join(map(str.capitalize, OUTCOMES))} |\n{'|---' * (len(OUTCOMES) + 1)}|")
    for row, count in counts.items():
        print(f"| {row} | {' | '.join(str(count[outcome] or '') for outcome in OUTCOMES)} |")

    ranks, began = hung_mesh(guilty=517), time.perf_counter()
    found = diagnose(ranks, 130)
    print(f"\n1,024 simulated ranks: rank {found and found.rank} in {(time.perf_counter() - began) * 1000:.1f} ms")
    watched, bare = cost_per_step("-system,-time"), cost_per_step("-system,-time,-collectives")
    print(f"ranklog's threads in a 20 ms step: {watched * 1e6:.0f} µs, and {bare * 1e6:.0f} µs without the recorder")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 135)

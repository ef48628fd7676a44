"""Sets `ranklog report` against real jobs' own account of their planted times.  python -m benchmarks.time_use"""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.blame import cost_per_step, new_lab
from benchmarks.mistakes import cost_per_step as cost_of_hooks
from tests.support.lab import free_port

SCRIPT = Path(__file__).parents[1] / "tests/support/timed_job.py"
PLANS: dict[str, dict[str, Any]] = {
    "Decoding in Python": {"steps": 1200, "training": 0.01, "data": 0.008},
    "A worker that waits for its disk": {"steps": 1000, "training": 0.01, "reading": 0.02, "workers": 1},
    "Workers that take both cores": {"steps": 1000, "training": 0.01, "data": 0.02, "workers": 1},
    "Uneven ranks": {"steps": 1200, "training": 0.01, "waiting": 0.015},
    "Start, checkpoints, evaluation": {
        "steps": 800,
        "training": 0.015,
        "startup": 4,
        "checkpoint": 1,
        "evaluation": 1.5,
    },
    "Compiling, and a pause": {"steps": 800, "training": 0.015, "compile": 5, "other": 4},
    "A stall": {"steps": 800, "training": 0.015, "stalled": 12},
    "A model that computes beside its exchange": {"steps": 60, "training": 0, "layers": 12, "width": 1500},
    "Uneven ranks, for three minutes": {"steps": 6000, "training": 0.01, "waiting": 0.015},
    "A crash and a resume": {"steps": 900, "training": 0.015, "crash": 700, "resume": 300},
}


def shares(seconds: dict[str, float]) -> Counter[str]:
    return Counter({use: 100 * each / sum(seconds.values()) for use, each in seconds.items()})


def trial(plan: dict[str, Any]) -> tuple[Counter[str], Counter[str]]:
    with new_lab() as lab:
        options = "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--max-restarts=1"
        stalled_after = 5 if "stalled" in plan else None
        lab.torchrun(SCRIPT, 2, *options, PLAN=json.dumps(plan), RANKLOG_STALLED_AFTER=stalled_after).wait()
        truth = sum((Counter(json.loads(path.read_text())) for path in lab.work.glob("truth*.json")), Counter())
        return shares(truth), shares(json.loads(lab.read("report", "job", "--json"))["seconds"])


def main() -> None:
    print("| Job | Planted, and reported, in % | The largest error |\n|---|---|---|")
    for name, plan in PLANS.items():
        truth, found = trial(plan)
        told = ", ".join(f"{use} {share:.1f} and {found[use]:.1f}" for use, share in truth.most_common() if share > 3)
        error, use = max((abs(truth[use] - found[use]), use) for use in found)
        print(f"| {name} | {told} | {error:.1f} points, in {use} |", flush=True)
    bare = cost_per_step("-system,-time")
    at_first, later = cost_per_step("-system") - bare, cost_per_step("-system", warm_up=3000) - bare
    hooks = cost_of_hooks("time") - cost_of_hooks("none")
    print(f"\nA 20 ms step gets {later * 1e6:.0f} µs of sampling, and {hooks * 1e6:.0f} µs of hooks")
    print(f"In the first minute, it gets {at_first * 1e6:.0f} µs of sampling")


if __name__ == "__main__":
    main()

"""How fast a backlog reaches a vendor's stand-in, beside the bare SDK sending the same values."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator

from benchmarks.report import Line
from benchmarks.trackers import OPEN, rig
from tests.support.lab import only

ROUNDS = 3
STEPS, KEYS = 20_000, 10
LOOP = f"""
for step in range({STEPS}):
    log({{f"train/metric_{{n}}": step * 0.001 + n for n in range({KEYS})}}, step=step)
finish()
"""


def rate(vendor: str, *, bare: bool) -> float:
    """Both times run from the start of a process to the confirmed end of the run."""
    with rig() as (lab, wandb, comet):
        if not bare:
            lab.serve()
            lab.python(OPEN["ranklog"] + LOOP).wait()
            lab.wait()
        start = time.perf_counter()
        (lab.python(OPEN[vendor] + LOOP) if bare else lab.cli("sync", "--to", vendor)).wait()
        seconds = time.perf_counter() - start
        store = only(wandb.runs if vendor == "wandb" else comet.experiments)
        arrived = sum(len(store.series(f"train/metric_{n}")) for n in range(KEYS))
        assert bare or arrived == STEPS * KEYS
        return arrived / seconds


def measure() -> Iterator[Line]:
    for vendor in ("wandb", "comet"):
        rounds = [(rate(vendor, bare=False), rate(vendor, bare=True)) for _ in range(ROUNDS)]
        ours, bare = map(statistics.median, zip(*rounds, strict=True))
        measure, result = f"Export of a backlog to {vendor}, values a second", f"{ours / bare:.0%} of its rate"
        yield Line(measure, f"{ours:,.0f}", f"bare SDK {bare:,.0f}", result, "80%", ours >= 0.8 * bare)

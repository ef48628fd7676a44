"""What a run with very many keys costs the daemon, as per-layer logging makes it."""

from __future__ import annotations

from collections.abc import Iterator

import psutil

from benchmarks.report import Line
from benchmarks.scale import compared
from benchmarks.trackers import rig
from ranklog_sidecar.store import Store, disk_bytes
from tests.support.lab import eventually

RANKS, STEPS = 4, 40
RANK = """
import numpy
run = ranklog.init(backends=[], capture=[])
keys = [f"grad_norm/model.layers.{n // 10}.block.{n % 10}.weight" for n in range(int(os.environ["KEYS"]))]
noise = numpy.random.default_rng(run.rank)
for step in range(int(os.environ["STEPS"])):
    run.log(dict(zip(keys, noise.normal(1, 0.1, len(keys)).astype("float32").tolist())), step=step)
    assert run.flush(600)
"""


def cost(keys: int) -> tuple[float, float]:
    """The daemon's CPU time, and the bytes of a value."""
    with rig() as (lab, _, _):
        lab.serve(RANKLOG_GRACE=600)
        daemon = psutil.Process(lab.daemon().pid)
        before = sum(daemon.cpu_times()[:2])
        for job in lab.ranks(RANK, RANKS, KEYS=keys, STEPS=STEPS):
            job.wait()
        (run,) = Store(lab.home).visible_to()
        eventually(lambda: not any("journal" in file.path for file in daemon.open_files()))
        seconds, size = sum(daemon.cpu_times()[:2]) - before, disk_bytes(run.path)
        shown = lab.show()
        assert (len(shown["summary"]), shown["dropped"]) == (keys, {})
        return seconds, size / (keys * RANKS * STEPS)


def measure() -> Iterator[Line]:
    (narrow, _), (wide, size) = cost(2000), cost(20_001)
    yield compared("The daemon's CPU at 2,000 and 20,001 keys a call", narrow, wide, "{:.1f} s", 12, "12 times")
    yield Line("Disk for each value of the wider run", f"{size:.1f} B", "", "", "12 B", size <= 12)

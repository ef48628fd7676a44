"""What a long job and a full lab take of a shared server: memory, writes to the shared home, and CPU time."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.report import Line
from benchmarks.scale import compared
from benchmarks.store import KEYS, values_of
from benchmarks.trackers import rig
from ranklog._contract.queries import ShowCurve
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store.replica import Replica
from tests.support.lab import eventually
from tests.support.wire import Bench, Stream

LIVE_RUNS = 10
LOGGING = """
run = ranklog.init("bench", backends=["wandb"], world_size=1)
for step in range(10**6):
    run.log({f"metric_{n}": step / 7 for n in range(10)}, step=step)
    time.sleep(0.1)
"""


def exporters() -> Iterator[Line]:
    with rig() as (lab, _, _):
        lab.serve()
        names = [f"run{number}" for number in range(LIVE_RUNS)]
        for name in names:
            lab.python(LOGGING, RANKLOG_RUN_ID=name)
        eventually(lambda: all(lab.backend(name, "wandb")["sent"] >= 100 for name in names))
        processes = psutil.Process(lab.daemon().pid).children(recursive=True)
        sizes = [(each.name().startswith("wandb"), each.memory_full_info().pss / 1e6) for each in processes]
    total, services = sum(size for _, size in sizes), sum(size for is_service, size in sizes if is_service)
    result = f"{services:.0f} MB of it in W&B's own services"
    yield Line(f"Exporters of {LIVE_RUNS} live W&B runs", f"{total:.0f} MB", "", result, "300 MB", total <= 300)


def published_bytes(steps: int) -> tuple[float, float]:
    """The journal's size, and what one copy writes for 30 s of four ranks with ten keys and ten steps a second."""
    with tempfile.TemporaryDirectory() as directory:
        bench, ranks = Bench(Path(directory, "journal.db")), [Stream(rank, 4) for rank in range(4)]
        replica, done = Replica(bench.path, Path(directory, "copy.db")), 0

        def log(count: int) -> None:
            nonlocal done
            for number, rank in enumerate(ranks):
                for step, row in enumerate(values_of(done + number, count, len(KEYS)).tolist(), done):
                    rank.log(step, **dict(zip(KEYS, row, strict=True)))
            bench.send(*ranks)
            done += count

        while done < steps:
            log(5000)
        sizes = []
        for _ in range(12):
            for _ in range(100):
                log(3)
            before = psutil.Process().io_counters().write_chars
            replica.update(bench.journal.changes)
            sizes.append(psutil.Process().io_counters().write_chars - before)
        bench.journal.close()
        return bench.path.stat().st_size / 1e6, statistics.mean(sizes[2:]) / 1e6  # the first two are whole


def publishing() -> Iterator[Line]:
    (small, few), (large, many) = published_bytes(60_000), published_bytes(700_000)
    measure = f"Written to the shared home for 30 s of values: journals of {small:.0f} and {large:.0f} MB"
    yield compared(measure, few, many, "{:.2f} MB", 1.5, "flat")


def rank_curve() -> Iterator[Line]:
    """A text now and then stays loose among the blocks, as in a real run."""
    with tempfile.TemporaryDirectory() as directory:
        bench, ranks = Bench(Path(directory, "journal.db")), [Stream(rank, 4) for rank in range(4)]
        for first in range(0, 100_000, 200):
            for number, rank in enumerate(ranks):
                for step, row in enumerate(values_of(first + number, 200, len(KEYS)).tolist(), first):
                    rank.log(step, **dict(zip(KEYS, row, strict=True)))
                rank.log(first + 199, sample="some text")
            bench.send(*ranks)
        seconds = []
        for _ in range(5):
            start = time.process_time()
            assert curve(bench.journal, ShowCurve("run", KEYS[0], ranks=(2,))).ranks[2]
            seconds.append(time.process_time() - start)
        bench.journal.close()
    took = statistics.median(seconds)
    yield Line("One rank's curve of 100,000 steps, in CPU time", f"{took:.3f} s", "", "", "0.1 s", took <= 0.1)


def measure() -> Iterator[Line]:
    yield from exporters()
    yield from publishing()
    yield from rank_curve()

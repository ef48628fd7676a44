"""What a value costs the daemon in disk and CPU time, and how soon a long series is read back."""

from __future__ import annotations

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import ranklog
from benchmarks.report import Line
from benchmarks.trackers import rig
from ranklog._contract import records
from ranklog._contract.protocol import Batch, Ending, Hello, RunSpec, Status
from ranklog._contract.records import Config, Values
from ranklog._link import transports
from ranklog._spool.reading import SEGMENT_SPAN
from ranklog_sidecar.read.reader import Reader
from ranklog_sidecar.store import RunDir, Store, disk_bytes
from tests.support.lab import Lab, eventually

ROUNDS = 3
KEYS = [f"train/metric_{number}" for number in range(10)]
SEGMENT = 2**20


def values_of(rank: int, steps: int, keys: int) -> np.ndarray:
    """Falling curves with noise, as float32."""
    noise = np.random.default_rng(rank).normal(1, 0.1, (steps, keys))
    return (noise * (1 + np.arange(keys)) * (0.5 + 2 / np.sqrt(1 + np.arange(steps)))[:, None]).astype(np.float32)


def times_of(rank: int, steps: int) -> np.ndarray:
    return 1.8e9 + np.arange(steps) / 2 + np.random.default_rng(rank).random(steps) / 100


def spool_of(hello: Hello, steps: int, keys: int) -> Iterator[bytes]:
    """Its segments, as a rank would have written them."""
    salt, segment = records.salt_of(hello.writer), bytearray()
    segment += records.frame(records.encode(Config(0, 1.0, {"seed": "x" * 500 * hello.rank})), salt)  # so they differ
    values, times = values_of(hello.rank, steps, keys), times_of(hello.rank, steps)
    for step in range(steps):
        data = dict(zip(KEYS, values[step].tolist(), strict=False))
        segment += records.frame(records.encode(Values(step + 1, float(times[step]), step, 1.0, data)), salt)
        if len(segment) > SEGMENT:
            yield bytes(segment)
            segment.clear()
    yield bytes(segment)


def drain(lab: Lab, ranks: int, steps: int, keys: int) -> tuple[RunDir, float]:
    """Send each rank's backlog to a real daemon. Also return the daemon's CPU time, until the run is sealed."""
    lab.serve(RANKLOG_SILENT_AFTER=3600, RANKLOG_GRACE=3600)
    daemon, spec = psutil.Process(lab.daemon().pid), RunSpec("run", "run", "bench")
    hellos = [Hello(os.urandom(8).hex(), spec, "rank", rank, "host", rank, time.time()) for rank in range(ranks)]
    spools = [spool_of(hello, steps, keys) for hello in hellos]
    spools = [iter(list(each)) for each in spools] if ranks * steps <= 2 * 10**6 else spools

    def send(hello: Hello, spool: Iterator[bytes]) -> None:
        with contextlib.closing(transports.connect(lab.home.address, None, 60)) as transport:
            position = transports.send(
                transport, Batch("run", hello.writer, 0, status=Status(ranks), hello=hello)
            ).position
            for number, data in enumerate(spool):
                assert position == number * SEGMENT_SPAN
                position = transports.send(
                    transport, Batch("run", hello.writer, position, data, ends_segment=True)
                ).position
            ended = Status(ranks, ending=Ending("finished", time.time()))
            transports.send(transport, Batch("run", hello.writer, position or 0, drained=True, status=ended))

    before = sum(daemon.cpu_times()[:2])
    with ThreadPoolExecutor(ranks) as pool:
        list(pool.map(send, hellos, spools))
    (run,) = Store(lab.home).visible_to()
    eventually(lambda: not any("journal" in file.path for file in daemon.open_files()))
    assert (run.state().counts.entries, run.state().settled) == (steps, True)
    return run, sum(daemon.cpu_times()[:2]) - before


def in_tensorboard(directory: Path, ranks: int, steps: int) -> None:
    from torch.utils.tensorboard import SummaryWriter

    for rank in range(ranks):
        with SummaryWriter(directory / str(rank)) as writer:
            for step, (moment, row) in enumerate(
                zip(times_of(rank, steps), values_of(rank, steps, 10).tolist(), strict=True)
            ):
                for key, value in zip(KEYS, row, strict=True):
                    writer.add_scalar(key, value, step, moment)


def in_mlflow(directory: Path, ranks: int, steps: int) -> None:
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_LOGGING_LEVEL": "ERROR"}
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client = MlflowClient(f"sqlite:///{directory}/mlflow.db")
    experiment = client.create_experiment("bench", str(directory))
    for rank in range(ranks):
        run, times, rows = (
            client.create_run(experiment).info.run_id,
            times_of(rank, steps),
            values_of(rank, steps, 10).tolist(),
        )
        for first in range(0, steps, 100):
            lot = range(first, first + 100)
            client.log_batch(
                run, [Metric(key, rows[n][k], int(times[n] * 1000), n) for n in lot for k, key in enumerate(KEYS)]
            )


def peers() -> tuple[str, str]:
    """Their own stores, in this process, with a run for each rank. The cost of an empty store is taken off."""
    sizes, rates = [], []
    for name, store in (("MLflow", in_mlflow), ("TensorBoard", in_tensorboard)):
        costs = []
        for steps in (100, 100, 5100):
            with tempfile.TemporaryDirectory() as directory:
                start = time.process_time()
                store(Path(directory), 4, steps)
                costs.append((disk_bytes(Path(directory)), time.process_time() - start))
        size, seconds = (large - small for small, large in zip(*costs[1:], strict=True))
        sizes.append(f"{name} {size / 200_000:.0f} B")
        rates.append(f"{name} {200_000 / seconds:,.0f}")
    return ", ".join(sizes), ", ".join(rates)


def into_pandas() -> Iterator[Line]:
    with rig() as (lab, _, _):
        drain(lab, 1, 10**6, 10)
        seconds = []
        for _ in range(ROUNDS + 1):  # the first imports pandas
            start = time.perf_counter()
            table = ranklog.runs(address=lab.home.address)[0].history().to_pandas()
            seconds.append(time.perf_counter() - start)
            assert np.array_equal(table[KEYS], values_of(0, 10**6, 10))
    took = statistics.median(seconds[1:])
    yield Line("A million steps of ten keys, into pandas", f"{took:.2f} s", "", "", "2 s", took < 2)


def measure() -> Iterator[Line]:
    yield from into_pandas()
    sizes, rates = peers()
    seconds = []
    for _ in range(ROUNDS):
        with rig() as (lab, _, _):
            run, used = drain(lab, 4, 300_000, 10)
            size = disk_bytes(run.path) / 12e6
            seconds.append(used)
    yield Line("Disk for each value, settled: 4 ranks", f"{size:.1f} B", sizes, "", "10 B", size <= 10)
    rate = 12e6 / statistics.median(seconds)
    yield Line(
        "A backlog, values a second of the daemon's CPU time", f"{rate:,.0f}", rates, "", "3 million", rate >= 3e6
    )
    with rig() as (lab, _, _):
        run, used = drain(lab, 64, 30_000, 10)
        size = disk_bytes(run.path) / 19.2e6
    yield Line("The same two at 64 ranks", f"{size:.1f} B; {19.2e6 / used:,.0f}", "", "", "5 B", size <= 5)

    with rig() as (lab, _, _):
        run, _ = drain(lab, 64, 10**6, 1)
        for what, rank in (("the reduced series", None), ("one rank's", 37)):
            seconds = []
            for _ in range(ROUNDS):
                start = time.perf_counter()
                with run.reading() as journal:
                    count = sum(1 for _ in Reader(journal).history(KEYS[0], rank))
                seconds.append(time.perf_counter() - start)
                assert count == 10**6
            took = statistics.median(seconds)
            yield Line(f"One key of a million steps and 64 ranks: {what}", f"{took:.2f} s", "", "", "0.5 s", took < 0.5)

"""A thousand ranks and more on one daemon, over TCP with CURVE and a lab account."""

from __future__ import annotations

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from benchmarks.report import Line
from benchmarks.simulated import Plan, value_of
from benchmarks.trackers import peak_megabytes, rig
from ranklog._base.errors import RefusedError
from ranklog._contract.queries import History
from ranklog._contract.views import Page
from ranklog._link import transports
from tests.support.lab import Lab

PROCESSES = 4


class Outcome(NamedTuple):
    seconds: float
    delay: float
    """The 99th percentile, from a step's logging to its row over all ranks being read through the daemon."""
    exact: bool
    megabytes: float
    cores: float

    def __str__(self) -> str:
        means = "exact" if self.exact else "WRONG"
        return f"{means} means; 99% in {self.delay:.2f} s; {self.megabytes:.0f} MB; {self.cores:.2f} cores"


def gather(plan: Plan) -> Outcome:
    with rig() as (lab, _, _):
        env = lab.listen("tcp")
        command = sys.executable, "-m", "benchmarks.simulated", msgspec.json.encode(plan).decode()
        jobs = [
            lab.start(*command, n, PROCESSES, PYTHONPATH=Path(__file__).parents[1], **env) for n in range(PROCESSES)
        ]
        lab.wait_for(*(f"ready{n}" for n in range(PROCESSES)))
        daemon = psutil.Process(lab.daemon().pid)
        (lab.work / "start").write_text(str(start := time.time() + 1))
        time.sleep(1)
        used = sum(daemon.cpu_times()[:2])
        seen = [moment for run in range(plan.runs) for moment in follow(lab, f"run{run}", plan)]
        seconds = time.time() - start
        cores = (sum(daemon.cpu_times()[:2]) - used) / seconds
        for job in jobs:
            job.wait()
        delays = [moment - start - n % plan.steps * plan.period for n, moment in enumerate(seen)]
        delay = statistics.quantiles(delays, n=100, method="inclusive")[98]
        return Outcome(seconds, delay, is_exact(lab, plan), peak_megabytes(daemon.pid), cores)


def follow(lab: Lab, run: str, plan: Plan) -> list[float]:
    """When each step's closed row was first read."""
    seen: list[float] = []
    with contextlib.closing(transports.connect(lab.home.address, None)) as transport:
        while len(seen) < plan.steps:
            with contextlib.suppress(RefusedError):
                query = History(f"ana/{run}", "metric_0", after=len(seen) - 1, closed=True)
                rows = transports.ask(transport, query, Page).rows
                whole = next((n for n, row in enumerate(rows) if row.n < plan.world_size), len(rows))
                seen += [time.time()] * whole
            time.sleep(0.05 * (len(seen) < plan.steps))
    return seen


def is_exact(lab: Lab, plan: Plan) -> bool:
    ranks = range(plan.world_size)
    expected = {
        (f"metric_{key}", step): (math.fsum(value_of(rank, step, key) for rank in ranks) / len(ranks), len(ranks))
        for step in range(plan.steps)
        for key in range(plan.keys)
    }
    histories = (lab.history(f"ana/run{run}") for run in range(plan.runs))
    return all({(r["key"], r["step"]): (r["value"], r["n"]) for r in rows} == expected for rows in histories)


def measure() -> Iterator[Line]:
    for calls, plan in (("one call", Plan(1, 1024, 120, 10, 1.0)), ("ten calls", Plan(1, 1024, 1200, 1, 0.1))):
        found = gather(plan)
        met = found.exact and found.delay <= 2 and found.megabytes < 500
        yield Line(f"1,024 ranks, ten values a second in {calls}, 2 min", str(found), "", "", "2 s, 500 MB", met)
    for size, rate in ((2048, 1), (4096, 1), (1024, 10), (2048, 10), (4096, 10)):
        found = gather(Plan(1, size, 30 * rate, 10, 1 / rate))
        keeps_up = found.delay < 5  # the longest send interval is under 3 s
        result = "keeps up" if keeps_up else f"saturated at {size * 300 * rate / found.seconds:,.0f} values a second"
        target = "3 s" * ((size, rate) == (4096, 10))
        yield Line(
            f"{size:,} ranks, {10 * rate} values a second, 30 s",
            str(found),
            "",
            result,
            target,
            found.exact and found.delay <= 3,
        )

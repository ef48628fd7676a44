"""Whether many runs, ranks, definitions or keys cost only their share, and whether one user can hold up another."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import httpx
import psutil

from benchmarks.page import multiply
from benchmarks.report import Line
from benchmarks.trackers import peak_megabytes, rig
from ranklog._contract.protocol import About, AboutDaemon
from ranklog._link import transports
from ranklog_sidecar.store import Accounts
from tests.support.lab import Lab, eventually
from tests.support.wire import Stream, send_all


def timed(work: Callable[[], object], rounds: int = 5) -> float:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def cpu_of(lab: Lab) -> float:
    return sum(psutil.Process(lab.daemon().pid).cpu_times()[:2])


def compared(measure: str, small: float, large: float, form: str, most: float, target: str) -> Line:
    figures = f"{form.format(small)} and {form.format(large)}"
    return Line(measure, figures, "", f"{large / small:.1f} times", target, large <= most * small)


@contextlib.contextmanager
def page_of(lab: Lab) -> Iterator[httpx.Client]:
    address, _, code = lab.cli("ui").stdout.strip().partition("/#code=")
    with httpx.Client(base_url=f"{address}/ui", trust_env=False, timeout=600) as page:
        session = page.post("/session", headers={"Authorization": f"Bearer {code}"}).json()["session"]
        page.headers["Authorization"] = f"Bearer {session}"
        yield page


def with_stored_runs(count: int) -> tuple[float, float, float]:
    """`ranklog runs`, the CPU time of a daemon's start, and a poll of the page's list."""
    with rig() as (lab, _, _):
        lab.python("ranklog.init(id='first', backends=[]).log({'x': 1})").wait()
        multiply(lab, count)
        assert lab.cli("runs").stdout.count("finished") == count
        listing = timed(lambda: lab.cli("runs"))
        lab.serve()
        time.sleep(3)
        start = cpu_of(lab)
        with page_of(lab) as page:
            eventually(lambda: not page.get("/runs").json()["unread"])
            return listing, start, timed(lambda: page.get("/runs").raise_for_status())


def poll_of(ranks: int) -> float:
    with rig() as (lab, _, _):
        env, config = lab.listen("ipc"), {f"option_{number}": number for number in range(200)}
        send_all(env, *(Stream(rank, ranks).config(**config).log(0, x=1.0) for rank in range(ranks)))
        with page_of(lab) as page:
            return timed(lambda: page.get("/run", params={"run": "_local/run"}).raise_for_status())


def idle_share(runs: int) -> float:
    with rig() as (lab, _, _):
        lab.serve()
        script = """
            runs = [ranklog.init(backends=[], world_size=1, capture=[]) for _ in range(int(sys.argv[1]))]
            for run in runs:
                run.log({"x": 1})
                assert run.flush(100)
            touch(f"up{os.getpid()}")
            time.sleep(1000)
        """
        lab.wait_for(*[f"up{lab.python(script, runs // 10).process.pid}" for _ in range(10)])
        time.sleep(15)
        before = cpu_of(lab)
        time.sleep(30)
        return (cpu_of(lab) - before) / 30


def calls_cost(loop: str, count: int) -> tuple[float, float]:
    """The daemon's CPU time, and that of `show` in this process."""
    with rig() as (lab, _, _):
        lab.serve()
        before = cpu_of(lab)
        script = f"""
            run = ranklog.init(id="r", backends=[], world_size=1)
            for n in range({count}):
                {loop}
            assert run.flush(600)
        """
        lab.python(script).wait()
        return cpu_of(lab) - before, timed(lambda: lab.show("r"))


def slowest_answer(disturb: Callable[[Lab, dict[str, str]], list]) -> tuple[float, float]:
    """Of one user's batches, while another does that. Also the growth of the daemon's peak memory."""
    with rig() as (lab, _, _):
        ana = lab.listen("tcp")
        stream, waits = Stream(0, 1, run="calm"), []
        send_all(ben := ana | {"RANKLOG_TOKEN": Accounts(lab.home).add("ben")}, stream)
        memory = peak_megabytes(lab.daemon().pid)
        with contextlib.closing(transports.connect(*ben.values(), 60)) as transport:
            transports.ask(transport, About(), AboutDaemon)
            jobs = disturb(lab, ana)
            while any(job.process.poll() is None for job in jobs):
                batch, start = stream.log(len(waits), x=1.0).batch(), time.perf_counter()
                stream.position = transports.send(transport, batch).position
                waits.append(time.perf_counter() - start)
                time.sleep(0.05)
        for job in jobs:
            job.wait()
        return max(waits), peak_megabytes(lab.daemon().pid) - memory


FLOOD = """
    run = ranklog.init(backends=[])
    for step in range(200_000):
        run.log({f"key{n}": step / (n + 1) for n in range(10)}, step=step)
    assert run.flush(600)
"""
TEXTS = """
    run = ranklog.init(id="texts", backends=[], world_size=1)
    for step in range(3000):
        run.log({"text": f"{step:60000}"}, step=step)
    assert len(run.history("text")) == len(run.history("text", rank=0)) == 3000
"""


def measure() -> Iterator[Line]:
    names = "`ranklog runs`", "A daemon's start, in CPU time", "A poll of the page's list"
    for name, small, large in zip(names, with_stored_runs(100), with_stored_runs(10_000), strict=True):
        yield compared(f"{name}: 100 and 10,000 runs", small, large, "{:.3f} s", 1.5, "flat")
    yield compared("A poll of a run's page: 8 and 1,024 ranks", poll_of(8), poll_of(1024), "{:.3f} s", 1.5, "flat")
    yield compared("50 and 500 idle runs, of a core", idle_share(50), idle_share(500), "{:.1%}", 10, "10 times")

    define = "run.define_metric(f'group{n}/*', reduce='max'); run.log({f'group{n}/x': 1.0}, step=0)"
    (small, small_show), (large, large_show) = calls_cost(define, 3000), calls_cost(define, 30_000)
    yield compared("3,000 and 30,000 definitions: the daemon", small, large, "{:.2f} s", 12, "12 times")
    yield compared("The same: `show`", small_show, large_show, "{:.2f} s", 12, "12 times")
    (small, _), (large, _) = (calls_cost("run.summary[f'key{n}'] = n", count) for count in (5000, 50_000))
    yield compared("5,000 and 50,000 summary keys, one by one", small, large, "{:.2f} s", 12, "12 times")

    for name, disturb in {
        "a flood of four ranks": lambda lab, env: lab.ranks(FLOOD, 4, **env),
        "3,000 texts of 60 kB, logged and read": lambda lab, env: [lab.python(TEXTS, **env)],
    }.items():
        wait, memory = slowest_answer(disturb)
        yield Line(
            f"Another user's slowest acknowledgement, beside {name}",
            f"{wait:.2f} s",
            "",
            f"{memory:+.0f} MB",
            "1 s",
            wait < 1,
        )

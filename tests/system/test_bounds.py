"""Forks, full disks and long lives."""

import os

import psutil
import pytest

from tests.support.lab import NO_EXIT_WAIT, eventually, source_of, under

MIB = 2**20


@pytest.mark.heavy
def test_200_forks_while_the_sender_is_busy_neither_hang_nor_repeat(lab):
    job = lab.python(source_of("bounds"))
    ((steps, forked),) = eventually(lambda: job.reports)
    assert (forked, lab.show("r")["state"]) == ([[0, 100]], "running")
    lab.touch("end")
    job.wait()
    assert lab.series("r", "x") == [(step, 1.0) for step in range(steps)]
    assert (lab.show("r")["state"], lab.show("r")["attempts"]) == ("finished", 1)


def test_logging_from_signal_handlers_finalizers_and_threads_loses_nothing(lab):
    job = lab.python(
        """
        import itertools, threading
        run = ranklog.init(id="r", world_size=1)
        ticks, ends = itertools.count(), itertools.count()

        class Garbage:
            def __init__(self): self.cycle = self
            def __del__(self): run.log({"finalizer": 1.0}, step=next(ends))

        signal.signal(signal.SIGALRM, lambda *_: run.log({"signal": 1.0}, step=next(ticks)))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        threads = [threading.Thread(target=lambda: [run.log({"shared": 1}) for _ in range(5000)]) for _ in range(2)]
        for thread in threads: thread.start()
        for step in range(20_000):
            Garbage()
            run.log({"main": 1.0}, step=step)
        for thread in threads: thread.join()
        signal.setitimer(signal.ITIMER_REAL, 0)
        import gc; gc.collect()
        counts = {key: len(run.history(key)) for key in ("main", "shared", "signal", "finalizer")}
        report(counts == {"main": 20_000, "shared": 10_000, "signal": next(ticks), "finalizer": 20_000})
        """
    ).wait()
    assert (job.reports, lab.show("r")["dropped"]) == ([True], {})


FLOOD = """
    run = ranklog.init(id="r", world_size=1, config={"lr": 1})
    run.flush(0.5)
    touch("ready")
    wait_for("flood")
    for step in range(5000):
        run.log({"x": 1.0}, step=step)
    touch("flooded")
    wait_for("room")
    assert run.flush(120)
    run.log({"x": 2.0}, step=5000)
"""


def assert_the_loss_is_counted(lab, job, reason):
    job.wait()
    values = lab.series("r", "x")
    assert 1 < len(values) < 5000
    assert (values[0], values[-1]) == ((0, 1.0), (5000, 2.0))
    assert lab.show("r")["dropped"] == {reason: 5001 - len(values)}
    assert job.stderr.count("dropped and counted") == 1


def test_a_spool_at_its_cap_drops_counts_and_recovers(lab):
    lab.touch("flood")
    job = lab.python(FLOOD, RANKLOG_MAX_SPOOL_BYTES=20_000, RANKLOG_ADDRESS=lab.home.address)
    lab.wait_for("flooded")
    assert sum(path.stat().st_size for path in under(lab.home.spools, "*.seg")) <= 20_000
    lab.serve()
    lab.touch("room")
    assert_the_loss_is_counted(lab, job, "spool_full")


def test_the_count_of_a_loss_survives_the_process(lab):
    source = "run = ranklog.init(id='r')\nrun.log({'bad': object(), 'good': 1})\nos._exit(0)"
    lab.python(source, RANKLOG_ADDRESS=lab.home.address).wait()
    assert (lab.show("r")["dropped"], lab.show("r")["summary"]) == ({"unloggable": 1}, {"good": 1})


def test_a_full_disk_under_both_rank_and_daemon_stops_neither(lab, small_disk):
    job = lab.python(FLOOD)
    lab.wait_for("ready")
    eventually(lambda: lab.peek("r").get("config"))
    with open(small_disk / "ballast", "wb", buffering=0) as ballast, pytest.raises(OSError, match="No space"):  # noqa: PT012
        while True:
            ballast.write(bytes(4096))
    lab.touch("flood")
    lab.wait_for("flooded")
    os.unlink(small_disk / "ballast")
    lab.touch("room")
    assert_the_loss_is_counted(lab, job, "disk_error")


@pytest.mark.heavy
@pytest.mark.long
def test_500_runs_on_one_daemon_level_off(lab):
    daemon = psutil.Process(lab.serve().process.pid)
    script = lab.script("""
        descriptors = []
        for number in range(int(sys.argv[1])):
            with ranklog.init() as run:
                run.log({"x": number})
            descriptors.append(len(os.listdir("/proc/self/fd")))
        report([descriptors[9], descriptors[-1]])
    """)

    def usage_after(runs):
        ((early, late),) = lab.python(script, runs).wait().reports
        assert late <= early + 8  # ZeroMQ closes sockets in the background
        eventually(
            lambda: not any("journal" in file.path for file in daemon.open_files()) and daemon.num_threads() < 12
        )
        return daemon.memory_info().rss, daemon.num_fds()

    (memory, descriptors), (later_memory, later_descriptors) = usage_after(150), usage_after(350)
    assert later_memory < memory + 20 * MIB
    assert later_descriptors <= descriptors + 2
    assert daemon.children() == []
    assert [run["state"] for run in lab.runs()] == ["finished"] * 500


def test_exporters_are_capped_and_all_end(lab, comet):
    lab.env |= NO_EXIT_WAIT
    daemon = psutil.Process(lab.serve(RANKLOG_MAX_EXPORTERS=2).process.pid)
    lab.python("for number in range(5): ranklog.init().log({'x': number})").wait()
    counts = set()
    eventually(
        lambda: counts.add(len(daemon.children())) or sum(len(e.metrics) for e in list(comet.experiments.values())) == 5
    )
    lab.wait()
    assert max(counts) == 2
    eventually(lambda: not daemon.children())


@pytest.mark.heavy
def test_memory_stays_flat_over_a_million_steps(lab):
    daemon = lab.serve().process
    job = lab.python(
        """
        import psutil
        run, processes = ranklog.init(id="r", world_size=1), [psutil.Process(), psutil.Process(int(sys.argv[1]))]
        for step in range(1_000_000):
            run.log({"x": 0.5}, step=step)
            if step in (199_999, 999_999):
                assert run.flush(400)
                report([process.memory_info().rss for process in processes])
        """,
        daemon.pid,
    ).wait()
    (rank_early, daemon_early), (rank_late, daemon_late) = job.reports
    assert rank_late < rank_early + 5 * MIB
    assert daemon_late < daemon_early + 15 * MIB
    assert lab.show("r")["ranks"][0]["step"] == 999_999
    assert list(lab.home.spools.iterdir()) == []


def test_keys_with_no_step_never_repeat_one_among_threads_and_signal_handlers(lab):
    job = lab.python("""
        import threading
        run, handled = ranklog.init(world_size=1), []
        def handle(*_):
            run.log({"signal": 1.0})
            handled.append(1)
            signal.setitimer(signal.ITIMER_REAL, 0.0005)
        def count(key):
            for _ in range(10_000):
                run.log({key: 1.0})
        sys.setswitchinterval(1e-5)
        signal.signal(signal.SIGALRM, handle)
        handle()
        threads = [threading.Thread(target=count, args=("shared",)) for _ in range(2)]
        for thread in threads: thread.start()
        count("main")
        for thread in threads: thread.join()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        report([len(run.history("main")), len(run.history("shared")), len(run.history("signal")) - len(handled)])
    """).wait()
    assert job.reports == [[10_000, 20_000, 0]]

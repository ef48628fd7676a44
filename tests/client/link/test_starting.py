"""The daemon starts wherever Python runs, and training goes on where it cannot."""

import os
import sys

import psutil
import pytest

from tests.support.lab import eventually

LOG = "run = ranklog.init(id='r')\nfor step in range(3): run.log({'x': step})\nreport('trained')"


def test_the_daemon_has_a_session_of_its_own_and_none_of_the_jobs_descriptors(lab):
    job = lab.python("""
        import resource
        last = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 4096) - 1
        os.dup2(os.open("held", os.O_CREAT), last)
        assert ranklog.init().flush(200)
    """).wait()
    daemon = psutil.Process(lab.daemon().pid)
    assert (job.stderr.count("\n"), os.getsid(daemon.pid) != os.getsid(0)) == (1, True)
    assert not any(file.path.endswith("held") for file in daemon.open_files())


def test_only_descriptors_that_are_open_are_closed(lab):
    """A container's limit is a billion, and conda's Python closes a range one by one."""
    (lab.work / "sitecustomize.py").write_text(
        "import os\nreal = os.closerange\n"
        "os.closerange = lambda low, high: (print('closing', high - low, flush=True), real(low, high))\n"
    )
    path = os.pathsep.join(filter(None, [str(lab.work), os.environ.get("PYTHONPATH")]))
    lab.python(LOG, PYTHONPATH=path).wait()
    assert int((lab.home.control / "daemon.log").read_text().split()[1]) < 32


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        ("sys.executable = '/no/python'", "cannot start the daemon with the Python '/no/python'"),
        ("sys.executable = ''", "cannot start the daemon"),
        ("sys.executable = None", "cannot start the daemon"),
        ("sys.executable = '/bin/false'", "daemon.log"),
        ("os.environ['RANKLOG_IDLE_EXIT'] = 'soon'", "daemon.log"),
        ("os.makedirs(os.environ['RANKLOG_HOME'] + '/control/daemon.log')", "Is a directory"),
    ],
)
def test_whatever_stops_the_daemon_training_goes_on_and_the_spool_keeps_the_data(lab, obstacle, words):
    job = lab.python(f"{obstacle}\n{LOG}").wait()
    assert (job.reports, words in job.stderr, "Traceback" in job.stderr) == (["trained"], True, False)
    if (log := lab.home.control / "daemon.log").is_dir():
        log.rmdir()
    assert lab.series("r", "x") == [(0, 0), (1, 1), (2, 2)]
    assert lab.show("r")["state"] == "finished"


def test_ranklog_run_starts_the_job_though_the_daemon_cannot_start(lab):
    (lab.home.prepare().control / "daemon.log").mkdir()
    job = lab.cli("run", "--", sys.executable, "-c", "print(7)")
    assert (job.reports, "Training goes on" in job.stderr) == ([7], True)
    (lab.home.control / "daemon.log").rmdir()


REFUSED = """
    import threading
    from ranklog._capture import console
    from ranklog._send import writer
    writer._HANDSHAKE = float(sys.argv[1])
    try:
        ranklog.init(id="second", capture=["console", "system"]).flush(200)
    except ranklog.RanklogError as error:
        while threading.active_count() > 1:
            time.sleep(0.01)
        report([str(error), list(console.listeners), ranklog.run])
"""


def test_a_refusal_either_raises_and_leaves_nothing_or_says_that_training_goes_on(lab):
    ana = lab.listen("tcp", RANKLOG_QUOTA_OPEN_RUNS=1)
    lab.python("ranklog.init(id='first')\nwait_for('end')", **ana)
    eventually(lambda: lab.peek("first"))
    prompt = lab.python(REFUSED, 200, **ana).wait()
    ((message, listeners, run),) = prompt.reports
    assert ("quota_open_runs" in message, listeners, run, prompt.stderr) == (True, [], None, "")
    assert len(list(lab.home.spools.iterdir())) == 1

    daemon = psutil.Process(lab.daemon().pid)
    daemon.suspend()
    late = lab.python(REFUSED, 0, **ana)
    eventually(lambda: "identity from" in late.stderr)
    daemon.resume()
    assert (late.wait().reports, "finish one first. Training goes on" in late.stderr) == ([], True)

"""A cleaner of scratch space removes or cuts files under a job. Later values are kept, and each loss is counted."""

import os
import shutil

import pytest

from tests.support.lab import eventually, only

HALVES = """
    run = ranklog.init(id="r", world_size=1, capture=[])
    for step in range(100):
        run.log({"x": 1.0}, step=step)
    assert run.flush(200)
    touch("half")
    wait_for("removed")
    for step in range(100, 400):
        run.log({"x": 1.0}, step=step)
    report(run.flush(200))
    wait_for("end")
"""


@pytest.mark.parametrize(
    "pattern",
    ["spools/*/*.seg", "spools/*/header", "spools/*/status", "spools/*", "spools", "control/daemon.sock", "."],
)
def test_whatever_is_removed_under_a_live_job_later_values_arrive(lab, pattern):
    job = lab.python(HALVES)
    lab.wait_for("half")
    path = lab.home.path if pattern == "." else only(lab.home.path.glob(pattern))
    path.rename(lab.path / "bin")  # in one step, since the job puts things back at once
    shutil.rmtree(lab.path / "bin") if (lab.path / "bin").is_dir() else os.unlink(lab.path / "bin")
    if pattern.endswith("sock"):  # the job's own connection outlives the file, so another asks
        assert lab.python("report(len(ranklog.attach('r').history('x')))").wait().reports == [100]
    lab.touch("removed")
    assert eventually(lambda: job.reports) == [True]
    assert lab.show("r")["state"] == "running"
    job.process.kill()  # the mended spool still tells of a death
    look = lab.show if pattern == "." else lab.peek  # a daemon leaves once its home has gone, and `show` starts one
    eventually(lambda: look("r")["state"] == "crashed")
    steps = [step for step, _ in lab.series("r", "x")]
    assert steps[-300:] == list(range(100, 400))
    assert len(steps) + lab.show("r")["dropped"].get("lost_from_spool", 0) == 400
    assert len(steps) == 400 or pattern == "."  # that took the journal too


BACKLOG = """
    from ranklog._spool import writing
    writing._SEGMENT_BYTES = 10_000
    run = ranklog.init(id="r", world_size=1, capture=[])
    for step in range(1000):
        run.log({"x": 1.0}, step=step)
    touch("logged")
    if sys.argv[1] == "killed":
        os._exit(0)
    wait_for("damaged")
    report(run.flush(200))
    wait_for("end")
"""


@pytest.mark.parametrize("writer", ["live", "killed"])
def test_segments_that_are_cut_short_or_removed_while_they_wait_are_counted_to_the_record(lab, writer):
    job = lab.python(BACKLOG, writer, RANKLOG_ADDRESS=lab.home.address)
    lab.wait_for("logged")
    first, _, third, *rest = sorted(lab.home.spools.glob("*/*.seg"))
    first.unlink()
    os.truncate(third, 3333)
    if writer == "live":
        os.truncate(rest[-1], 1000)
    lab.touch("damaged")
    lab.serve()
    eventually(lambda: job.reports if writer == "live" else lab.peek("r").get("state") == "crashed")
    kept = len(lab.series("r", "x"))
    assert 300 < kept < 700
    assert lab.show("r")["dropped"] == {"lost_from_spool": 1000 - kept}


def test_a_segment_that_is_emptied_while_it_grows_is_left_for_a_new_one(lab):
    job = lab.python(HALVES.replace('wait_for("removed")', 'wait_for("removed")\n    assert run.flush(200)'))
    lab.wait_for("half")
    os.truncate(only(lab.home.spools.glob("*/*.seg")), 0)
    lab.touch("removed")
    assert eventually(lambda: job.reports) == [True]
    assert (len(lab.series("r", "x")), lab.show("r")["dropped"]) == (400, {})


def test_a_standing_daemon_whose_home_is_removed_exits_with_an_error_so_that_it_is_restarted(lab):
    daemon = lab.serve()
    shutil.rmtree(lab.home.path)
    assert "something removed files from" in daemon.wait(1).stderr

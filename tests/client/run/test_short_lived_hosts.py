"""Jobs whose machine, or container, goes when they end."""

import pytest

from tests.support.lab import only

LOG = "ranklog.init(id='r').log({'x': 1})"


@pytest.mark.parametrize("variable", ["PBS_JOBID", "LSB_JOBID"])
def test_a_job_of_pbs_or_lsf_waits_for_delivery(lab, tensorboard, variable):
    no_container = "ranklog._base.containers.ends_with_this_job = lambda: False\n"
    lab.python(no_container + LOG, RANKLOG_BACKENDS="tensorboard", RANKLOG_EXIT_WAIT=300, **{variable: "7.head"}).wait()
    assert lab.backend("r", "tensorboard")["state"] == "delivered"


def test_a_local_run_whose_home_goes_with_its_container_is_left_in_the_working_directory(lab):
    """Which file system holds what differs between machines, so that answer is given."""
    given = "from ranklog._base import containers as c\nc.loses = c.ends_with_this_job = lambda *_: True\n"
    job = lab.python(given + LOG, RANKLOG_EXIT_WAIT=300).wait()
    snapshot = only(lab.work.glob("*.ranklog"))
    assert (lab.show(snapshot)["state"], lab.series(snapshot, "x")) == ("finished", [(0, 1)])
    assert "which goes with this container" in job.stderr

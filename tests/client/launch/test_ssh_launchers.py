"""Real launchers that reach their nodes over SSH, with no RANKLOG_ variable."""

import sys
from pathlib import Path

import pytest

from tests.support.cluster import RANK, means
from tests.support.lab import eventually

DEEPSPEED = Path(sys.prefix) / "deepspeed"

IN_A_GROUP = """
    import torch.distributed as dist
    if sys.argv[-1] == "before":
        run = ranklog.init(name="before")
    dist.init_process_group("gloo")
    if sys.argv[-1] == "after":
        run = ranklog.init(name="after")
    for step in range(3):
        run.log({"x": step + 2 * run.rank}, step=step)
    assert run.flush(200)
    dist.barrier()
"""


@pytest.fixture
def nodes(cluster):
    return cluster.start_ssh()


def assert_outcomes(nodes, expected):
    eventually(lambda: {run["name"]: run["state"] for run in nodes.runs()} == dict.fromkeys(expected, "finished"))
    assert nodes.outcomes() == {name: ("finished", means(ranks)) for name, ranks in expected.items()}
    assert len(nodes.runs()) == len(expected)


@pytest.mark.parametrize("mpirun", ["mpirun.openmpi -np 4 -H n1:2,n2:2", "mpirun.mpich -np 4 -hosts n1,n2"])
def test_mpirun_gives_one_run_for_each_launch(lab, nodes, mpirun):
    nodes.require(mpirun.split()[0])
    script = lab.script(RANK)
    for name in ("first", "second"):
        nodes.ask(*mpirun.split(), "python", script, name)
    nodes.ask(mpirun.split()[0], "-np", "2", "-host", "localhost:2", "python", script, "here")
    assert_outcomes(nodes, {"first": 4, "second": 4, "here": 2})


def test_deepspeed_gives_one_run(lab, nodes):
    nodes.require("pdsh")
    if not DEEPSPEED.exists():
        pytest.skip("`make test-all` installs DeepSpeed")
    lab.env["PYTHONPATH"] += f":{DEEPSPEED}"
    (lab.work / "hostfile").write_text("n1 slots=2\nn2 slots=2\n")
    options = "--hostfile=hostfile", "--master_addr=n1", "--no_ssh_check"
    nodes.ask("python", "-m", "deepspeed.launcher.runner", *options, lab.script(RANK), "deepspeed")
    assert_outcomes(nodes, {"deepspeed": 4})


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.long
def test_with_no_home_in_common_the_nodes_meet_in_the_process_groups_store(lab, cluster, when):
    """With the variables that DeepSpeed's launcher gives, which the test above runs for real."""
    cluster.give_own_home("n2")
    launcher = lab.script("""
        import subprocess
        node = {"RANK": os.environ["CROSS_RANK"], "LOCAL_RANK": "0", "LOCAL_SIZE": "1", "CROSS_SIZE": "2"}
        job = {"WORLD_SIZE": "2", "MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
        subprocess.run([sys.executable, *sys.argv[1:]], env=os.environ | node | job, check=True)
    """)
    script = lab.script(IN_A_GROUP)
    for job in [cluster.start(f"n{n + 1}", "python", launcher, script, when, CROSS_RANK=n) for n in range(2)]:
        job.wait()
    assert_outcomes(cluster, {when: 2})

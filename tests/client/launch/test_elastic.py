"""An elastic torchrun job whose nodes come and go, with no RANKLOG_ variable."""

import pytest

from tests.support.lab import eventually, only

TRAIN = """
    import socket
    run = ranklog.init()
    first = len([name for name in os.listdir() if name.startswith("round")])
    run.log({"x": run.world_size}, step=first)
    assert run.flush(200)
    touch(f"logged{first}-{socket.gethostname()}-{run.rank}")
    wait_for("end" if first > 1 else "lost")
    assert first > 1, "a collective would have raised here"
"""

RENDEZVOUS = (
    "from torch.distributed import TCPStore\nstore = TCPStore('login', 29400, is_master=True)\ntime.sleep(1000)"
)


@pytest.mark.long
def test_the_run_goes_on_when_a_node_joins_ahead_of_it_and_when_the_daemons_node_is_lost(lab, cluster, lab_wandb):
    cluster.start("login", "python", lab.script(RENDEZVOUS))
    quick = "last_call_timeout=1,keep_alive_interval=2,keep_alive_max_attempt=5,read_timeout=200"
    options = "--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint=login", "--rdzv-id=job", f"--rdzv-conf={quick}"
    command = "torchrun", *options, "--max-restarts=3", lab.script(TRAIN)

    def await_round(number, *ranks):
        lab.wait_for(*(f"logged{number}-{rank}" for rank in ranks))
        eventually(lambda: lab_wandb.runs and len(only(lab_wandb.runs).series("x")) == number + 1)
        eventually(lambda: cluster.published_rows() == number + 1)
        lab.touch(f"round{number}")

    lab.env |= {"RANKLOG_PUBLISH_EVERY": "0"}
    cluster.start("n2", *command)
    await_round(0, "n2-0")
    joiner = cluster.start("n1", *command)
    await_round(1, "n1-0", "n2-1")  # torchrun ranks its nodes by name
    assert (cluster.journals_on("n1"), len(cluster.journals_on("n2"))) == ([], 1)
    cluster.lose("n2")
    lab.touch("lost")
    await_round(2, "n1-0")
    lab.touch("end")
    joiner.wait()

    eventually(lambda: only(cluster.runs())["state"] == "finished")
    shown = cluster.show(only(cluster.runs())["id"])
    assert [each["changes"].get("world_size") for each in shown["attempt_list"]] == [None, [1, 2], [2, 1]]
    assert cluster.history(shown["id"]) == [(0, 1, 1), (1, 2, 2), (2, 1, 1)]
    assert only(lab_wandb.runs).series("x") == [(0, 1), (1, 2), (2, 1)]

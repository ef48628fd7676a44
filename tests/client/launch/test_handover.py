"""A job's token stays out of torch's store, unless a node has no other way to get it."""

import datetime
import json

import pytest

from ranklog._base import Home
from ranklog._launch.handover import Handover
from ranklog._launch.stores import FileStore
from tests.support.lab import free_port, only

TRAIN = """
    run = ranklog.init()
    run.log({"x": run.rank}, step=0)
    assert run.flush(200)
    touch(f"joined{run.rank}")
    wait_for("finish")
    run.finish()
    touch(f"finished{run.rank}")
    wait_for("end")
"""


def everything_in(port):
    from torch.distributed import TCPStore

    store = TCPStore("127.0.0.1", port, is_master=False, timeout=datetime.timedelta(seconds=60))
    return b"".join(store.get(key) for key in store.list_keys())


@pytest.mark.heavy
@pytest.mark.parametrize(("second_home", "is_in_store"), [("user", False), ("apart", True)])
def test_torchruns_store_holds_the_token_only_for_a_node_with_another_home(lab, second_home, is_in_store):
    script, port = lab.script(TRAIN), free_port()
    master = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    second = {"RANKLOG_HOME": lab.path / "second", "HOME": lab.path / second_home}
    jobs = [
        lab.torchrun(script, 1, *master, "--node-rank=0"),
        lab.torchrun(script, 1, *master, "--node-rank=1", **second),
    ]
    lab.wait_for("joined0", "joined1")
    lab.touch("finish")
    lab.wait_for("finished0", "finished1")
    _, token, id = json.loads(only(lab.path.glob("second/claims/daemon-*")).read_text())
    assert (token.encode() in everything_in(port)) == is_in_store
    lab.touch("end")
    for job in jobs:
        job.wait()
    assert lab.series(id, "x") == [(0, 0.5)]


def nodes(tmp_path, *, is_cluster=False):
    """The daemon's node and one with another home, and the store that both reach."""
    store = FileStore("open", Home(tmp_path / "store"))
    files = [FileStore("job", Home(tmp_path / name)) for name in ("first", "second")]
    files[0].is_on_cluster_file_system = is_cluster
    return *(Handover(each, "place", store, "ticket") for each in files), store


def test_a_node_that_comes_after_the_daemons_has_left_still_finds_the_post(tmp_path):
    first, second, store = nodes(tmp_path)
    post = first.post(lambda: "token")
    first.answer(post, is_last_chance=False)
    assert store.look_up("ticket") is None
    first.answer(post, is_last_chance=True)
    assert second.find() == "token"


def test_on_a_cluster_file_system_no_request_brings_the_token_into_the_store(tmp_path):
    first, _, store = nodes(tmp_path, is_cluster=True)
    store.agree("ticket/wanted", "yes")
    first.answer(first.post(lambda: "token"), is_last_chance=True)
    assert store.look_up("ticket") is None

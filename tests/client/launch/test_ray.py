"""Ray Train and Ray Tune on a real Ray of two nodes, with no RANKLOG_ variable."""

import pytest

from tests.support.cluster import ADDRESSES, means
from tests.support.lab import eventually, source_of

DRIVER = source_of("ray_driver")


@pytest.mark.long
def test_train_is_one_run_across_a_workers_failure_and_tune_a_run_for_each_trial(lab, cluster):
    cluster.require("ray")
    lab.env["RAY_TMPDIR"] = "/var/tmp"
    cluster.ask("ray", "get-auth-token", "--generate")
    node = "ray", "start", "--num-cpus=1", "--object-store-memory=100000000"
    head = "--head", "--include-dashboard=false", "--disable-usage-stats"
    cluster.start("n1", *node, *head, f"--node-ip-address={ADDRESSES['n1']}").wait()
    cluster.start("n2", *node, "--address=n1:6379", f"--node-ip-address={ADDRESSES['n2']}").wait()
    cluster.start("n1", "python", lab.script(DRIVER)).wait()

    states = {"train": "finished", "trial0": "finished", "trial1": "failed", "trial2": "finished"}
    eventually(lambda: {run["name"]: run["state"] for run in cluster.runs()} == states)
    assert cluster.outcomes() == {name: (state, means(2 if name == "train" else 1)) for name, state in states.items()}
    train, trial = cluster.show("train"), cluster.show("trial1")
    assert (len(cluster.runs()), train["attempts"], {rank["host"] for rank in train["ranks"]}) == (4, 2, {"n1", "n2"})
    failure = train["attempt_list"][0]["failure"]
    assert (failure["rank"], failure["message"].splitlines()[-1]) == (1, "ValueError: a bad batch")
    assert (trial["group"], trial["failure"]["message"].splitlines()[-1]) == ("search", "AssertionError: a bad setting")


def test_a_drivers_actors_are_the_ranks_of_its_run(lab, cluster):
    cluster.require("ray")
    script = lab.script(source_of("ray_actors"))
    job = cluster.start("n1", "ranklog", "run", "--", "python", script, RAY_TMPDIR="/var/tmp", RANKLOG_GRACE=1)

    def joined():
        assert job.process.poll() is None, job.stderr
        return [run["world_size"] for run in cluster.runs() if run["id"] == "job"] == [2]

    eventually(joined)
    eventually(lambda: len({rank["pid"] for rank in cluster.show("job")["ranks"]}) == 2)
    lab.touch("joined")
    job.wait(1)
    shown = cluster.show("job")
    assert (len(cluster.runs()), shown["failure"]["rank"], shown["summary"]) == (1, 1, {"reward": 1})

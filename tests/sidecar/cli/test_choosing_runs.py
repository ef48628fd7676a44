"""What a key means when runs are filtered or sorted by it, in the terminal and in Python."""

import json

import pytest

import ranklog
from ranklog._contract.records import Define
from tests.support.page import named
from tests.support.wire import send_all


@pytest.fixture
def env(lab):
    """Two runs whose learning rates decay. The better one used W&B's `summary="max"`."""
    env = lab.listen("tcp")
    best = named("best").config(lr=0.5).add(Define, "val/acc", None, None, None, None, False, ("max",))
    best.log(0, **{"val/acc": 0.9}).log(1, lr=0.0, **{"val/acc": 0.1})
    other = named("other", started=2.0).config(lr=0.01).log(0, lr=0.001, **{"val/acc": 0.5})
    send_all(env, best.end(), other.end())
    return env


def listed(lab, env, *options):
    return [(run["id"], run["values"]) for run in json.loads(lab.read("runs", "--json", *options, **env))]


def test_a_run_that_keeps_a_keys_maximum_is_ranked_by_it(lab, env):
    assert listed(lab, env, "--sort", "-val/acc") == [("best", {"val/acc": 0.9}), ("other", {"val/acc": 0.5})]
    assert listed(lab, env, "--where", "val/acc>0.6") == [("best", {"val/acc": 0.9})]
    runs = ranklog.runs(address=env["RANKLOG_ADDRESS"], token=env["RANKLOG_TOKEN"])
    assert [run.summary["val/acc"] for run in runs] == [0.9, 0.5]


def test_a_name_that_is_both_a_setting_and_a_logged_key_is_never_guessed(lab, env):
    for options in (["--where", "lr<0.1"], ["--sort", "lr"]):
        with pytest.raises(ranklog.RanklogError, match=r"could be config\.lr or summary\.lr"):
            listed(lab, env, *options)
    assert listed(lab, env, "--where", "config.lr<0.1") == [("other", {"config.lr": 0.01})]
    assert listed(lab, env, "--project", "project")[0] == ("best", {"config.lr": 0.5})
    assert listed(lab, env, "--column", "lr")[0] == ("best", {"config.lr": 0.5, "summary.lr": 0.0})

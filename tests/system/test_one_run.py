"""The main job: every rank logs with no guard, and exactly one run arrives through the real SDKs."""

import json

import pytest

from tests.standins import comet_offline, wandb_offline
from tests.support.lab import COMET_KEY, NO_EXIT_WAIT, WANDB_KEY, eventually, only, under

TRAIN = """
    run = ranklog.init("proj", name="four", tags=["a", "b"], group="g", config={"lr": 0.1, "net": {"depth": 3}})
    for step in range(200):
        run.log({"x": step + 2 * run.rank}, step=step)
    run.summary["best"] = 0.5
    report([run.id, run.name, run.rank, run.world_size])
"""
EXPECTED = [(step, step + 3) for step in range(200)]


@pytest.mark.parametrize("transport", ["private", "tcp", "http"])
def test_four_ranks_give_one_run_on_both_vendors(lab, wandb, comet, transport):
    env = {} if transport == "private" else lab.listen(transport)
    job = lab.torchrun(TRAIN, 4, RANKLOG_GRACE=60, **env).wait()
    lab.wait(**env)

    shown = lab.show(**env)
    assert sorted(job.reports) == [[shown["id"], "four", rank, 4] for rank in range(4)]
    assert job.stderr.count("ranklog: run ") == 1
    assert (shown["state"], shown["world_size"], shown["attempts"], shown["dropped"]) == ("finished", 4, 1, {})
    assert [(r["step"], r["value"], r["n"]) for r in lab.history(shown["id"], **env)] == [(*p, 4) for p in EXPECTED]
    assert lab.series(shown["id"], "x", "--rank", 3, **env) == [(step, step + 6) for step in range(200)]

    assert list(wandb.runs) == [shown["id"]]
    run = only(wandb.runs)
    assert run.series("x") == EXPECTED
    assert (run.config["lr"], run.config["net"]) == (0.1, {"depth": 3})
    assert (run.summary["x"], run.summary["best"], run.exit_code, run.api_keys) == (202, 0.5, 0, {WANDB_KEY})
    fields = [run.fields[name] for name in ("displayName", "project", "tags", "groupName")]
    assert fields == ["four", "proj", ["a", "b"], "g"]

    experiment = only(comet.experiments)
    assert experiment.series("x") == EXPECTED
    assert experiment.params == {"lr": 0.1, "net|depth": 3}
    assert [experiment.others[name] for name in ("Name", "group", "best")] == ["four", "g", 0.5]
    assert (experiment.project, experiment.tags) == ("proj", {"a", "b"})
    assert (experiment.alive, experiment.crashed) == (False, False)

    eventually(lambda: not under(lab.home.runs, "*.key"))
    lab.cli("stop")
    assert lab.files_holding(WANDB_KEY) == lab.files_holding(COMET_KEY) == []


def test_ranks_that_need_no_torch_give_one_run_with_their_media_and_the_cause_of_its_end(lab, wandb, comet):
    """The main job, for the Pythons that have no small build of torch."""
    source = f"""{TRAIN}
    import numpy
    run.log({{"image": ranklog.Image(numpy.ones((4, 4))), "audio": ranklog.Audio(numpy.zeros(80), 8000)}}, step=0)
    if run.rank == 2:
        raise ValueError("bad batch")
    """
    for rank in lab.ranks(source, 4, RANKLOG_GRACE=60):
        rank.wait(None)
    lab.wait()
    shown, run, experiment = lab.show(), only(wandb.runs), only(comet.experiments)
    assert (shown["state"], shown["failure"]["rank"], shown["dropped"]) == ("failed", 2, {})
    assert lab.series("job", "x") == run.series("x") == experiment.series("x") == EXPECTED
    assert [run.series(key)[-1][1]["count"] for key in ("image", "audio")] == [4, 4]
    assert (run.exit_code, experiment.crashed) == (1, True)


@pytest.mark.parametrize("transport", ["private", "ipc"])
def test_the_same_holds_offline(lab, transport):
    env = {} if transport == "private" else lab.listen(transport)
    for rank in lab.ranks(TRAIN, 4, RANKLOG_BACKENDS="wandb,comet", RANKLOG_MODE="offline", RANKLOG_GRACE=60, **env):
        rank.wait()
    lab.wait()

    shown = lab.show()
    run = wandb_offline.read_run(shown["backends"]["wandb"]["url"])
    assert [(row["global_step"], row["x"]) for row in run["history"]] == EXPECTED
    assert (run["id"], run["config"]["lr"], run["summary"]["best"], run["exit_code"]) == (shown["id"], 0.1, 0.5, 0)
    archive = shown["backends"]["comet"]["url"]
    assert [(point["step"], point["value"]) for point in comet_offline.read_metrics(archive)] == EXPECTED
    assert comet_offline.read_params(archive)["net|depth"] == 3
    assert sorted(comet_offline.read_status(archive)["tags"]) == ["a", "b"]


def test_a_resumed_offline_run_is_one_directory_and_one_archive_with_its_failure(lab):
    script = lab.script("""
        run = ranklog.init(id="again", backends=["wandb", "comet"], mode="offline")
        run.log({"x": 1}, step=int(sys.argv[1]))
        sys.exit(int(sys.argv[1]))
    """)
    for step in (0, 3):
        lab.python(script, step).wait(step)
        lab.wait()
    run = wandb_offline.read_run(only(under(lab.home.runs, "offline-run-*")))
    assert ([row["global_step"] for row in run["history"]], run["exit_code"]) == ([0, 3], 3)
    archive = only(under(lab.home.runs, "*.zip"))
    assert [point["step"] for point in comet_offline.read_metrics(archive)] == [0, 3]
    status = comet_offline.read_status(archive)
    assert status["tags"] == ["failed"]
    assert "SystemExit: 3" in status["customer_error_message"]


def test_awkward_values_reach_both_vendors(lab, wandb, comet):
    lab.python("""
        run = ranklog.init(id="awkward", config={"none": None, "list": [1, "a"], "nan": float("nan"), "flag": True})
        run.config["data"] = {"source": "wandb-artifact://a/b/c:v0"}
        run.define_metric("loss", summary="min")
        for step, loss in [(5, 2.0), (1, 1.0), (3, float("nan")), (2, float("inf"))]:
            run.log({"loss": loss}, step=step)
        run.log({"k" * 150 + "a": 1, "k" * 150 + "b": 2, "global_step": 77, "_step": 9, "note": "naïve ✓"}, step=0)
    """).wait()
    lab.wait()
    run, experiment = only(wandb.runs), only(comet.experiments)
    assert repr(sorted(run.series("loss"))) == "[(1, 1), (2, inf), (3, nan), (5, 2)]"
    assert (run.series("logged/global_step"), run.series("note")) == ([(0, 77)], [(0, "naïve ✓")])
    assert (run.summary["loss"], run.config["list"]) == (1, [1, "a"])
    assert sorted(experiment.series("loss")) == [(1, 1.0), (2, "Infinity"), (3, "NaN"), (5, 2.0)]
    long_names = {point["metricName"] for point in experiment.metrics if point["metricName"].startswith("kkk")}
    assert [len(name) for name in long_names] == [100, 100]
    assert experiment.params.pop("data|source") == "wandb-artifact://a/b/c:v0"
    assert experiment.params == {"none": None, "list": '[1, "a"]', "nan": "NaN", "flag": True}
    assert lab.series("awkward", "loss") == [(1, 1.0), (2, "Infinity"), (3, "NaN"), (5, 2.0)]


def test_each_run_uses_its_own_jobs_key_and_never_that_of_the_job_that_started_the_daemon(lab, wandb):
    script = lab.script('ranklog.init(id=sys.argv[1], backends=["wandb"]).log({"x": 1})')
    lab.python(script, "first").wait()
    lab.python(script, "second", WANDB_API_KEY="b" * 40).wait()
    keyless = lab.python(script, "keyless", WANDB_API_KEY=None, **NO_EXIT_WAIT).wait()
    lab.wait("first")
    lab.wait("second")
    assert {id: run.api_keys for id, run in wandb.runs.items()} == {"first": {WANDB_KEY}, "second": {"b" * 40}}
    assert "set WANDB_API_KEY" in keyless.stderr
    assert "no API key" in lab.show("keyless")["backends"]["wandb"]["error"]


@pytest.mark.heavy
def test_the_demo_trains_and_goes_online_where_a_key_is_set_and_offline_elsewhere(lab, wandb):
    output = lab.cli("demo").stdout
    shown = lab.show()
    assert (shown["state"], shown["world_size"]) == ("finished", 2)
    assert shown["summary"]["val/accuracy"] > 0.93
    assert f"{shown['summary']['val/accuracy']:.6g}" in output
    assert "rank 1" in output
    assert len(only(wandb.runs).series("train/loss")) == 15 * 23
    assert {"val/accuracy", "val/accuracy/rank0", "val/accuracy/rank1"} <= set(only(wandb.runs).summary)
    points = comet_offline.read_metrics(shown["backends"]["comet"]["url"])
    assert sum(point["value"] for point in points if point["name"] == "train/images") == 15 * 1438


@pytest.mark.heavy
@pytest.mark.long
def test_the_demos_sweep_makes_a_dozen_runs(lab):
    output = lab.cli("demo", "--sweep", "--epochs", 1).stdout
    runs = json.loads(lab.read("runs", "--json", "--sort", "-val/accuracy"))
    assert f"{runs[0]['values']['val/accuracy']:.6g}" in output.strip().splitlines()[1]
    assert ({(run["state"], run["world_size"]) for run in runs}, len({run["name"] for run in runs})) == (
        {("finished", 2)},
        12,
    )

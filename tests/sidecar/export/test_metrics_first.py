"""Metrics never wait for, or fall with, anything else."""

from tests.support.lab import NO_EXIT_WAIT, eventually, only

# The NaN raises an alert.
EVERYTHING_THEN_METRICS = """
    run = ranklog.init(id="r", world_size=1, config={"lr": 1})
    print("hello")
    run.log({"page": ranklog.Html("hi"), "note": ranklog.Text("hi"), "loss": float("nan"), "x": 0}, 0)
    run.log_file(__file__, "code.py")
    run.log_artifact(__file__, "code")
    wait_for("more")
    run.config.update({"batch": 2})
    for step in range(1, 50):
        run.log({"x": step}, step)
    wait_for("end")
"""
ALL = [(step, step) for step in range(50)]
WANDB_FAULTS = {"NotifyScriptableRunAlert": 429, "upload": 403, "CreateArtifact": 403}
COMET_FAULTS = {"output": 429, "html": "hang", "asset/upload": 503, "parameter": 403, "tags/": "hang"}


def test_metrics_arrive_while_all_else_fails_and_the_rest_follows_once(lab, wandb, comet):
    wandb.fail |= WANDB_FAULTS
    comet.faults |= COMET_FAULTS
    job = lab.python(EVERYTHING_THEN_METRICS)
    eventually(lambda: set(WANDB_FAULTS) <= set(wandb.calls))
    eventually(lambda: all(any(part in route for route in list(comet.hits)) for part in COMET_FAULTS))
    wandb.fail |= {"UpsertBucket": 429, "CreateRunFiles": 429}
    exporters = {process.pid for process in lab.exporters()}
    lab.touch("more")
    eventually(lambda: [lab.backend("r", name)["sent"] for name in ("wandb", "comet")] == [50, 50])
    run, experiment = wandb.runs["r"], only(comet.experiments)
    assert run.series("x") == experiment.series("x") == ALL
    assert {process.pid for process in lab.exporters()} == exporters
    eventually(lambda: all(f"must wait: {name} answered" in job.stderr for name in ("W&B", "Comet")))
    assert lab.read("show", "r").count("must wait") == 2

    wandb.fail.clear()
    comet.faults.clear()
    lab.touch("end")
    lab.wait()
    assert (run.series("x"), experiment.series("x"), lab.show("r")["dropped"]) == (ALL, ALL, {})
    assert ("code.py" in run.files, wandb.artifacts[-1]["committed"]) == (True, True)
    assert (len(run.alerts), run.config["batch"]) == (1, 2)
    names = sorted(upload["fileName"] for upload in experiment.uploads)
    assert names == ["code.py", "note", "ranklog/non_finite", "script0.py"]
    lines = [line["output"] for _, body in experiment.writes for line in body.get("outputLines", ())]
    assert (lines, experiment.params) == (["[rank 0] hello\n"], {"lr": 1, "batch": 2})


def test_what_a_vendor_will_never_take_is_counted_and_costs_no_metric(lab, wandb, comet):
    comet.most_assets["text-sample"] = 2
    comet.faults["parameter"] = 400
    wandb.fail["upload"] = 413
    source = """
        run = ranklog.init(id="r", config={"lr": 1})
        for step in range(5):
            run.log({"x": step, "note": ranklog.Text(str(step))}, step)
        run.log({"page": ranklog.Html("hi")}, 5)
    """
    lab.python(source).wait()
    lab.wait()
    experiment, shown = only(comet.experiments), lab.show("r")
    assert wandb.runs["r"].series("x") == experiment.series("x") == ALL[:5]
    assert ([upload["step"] for upload in experiment.uploads], comet.hits["asset/upload"]) == (["0", "1"], 3)
    assert any(route.endswith("html") for route, _ in experiment.writes)
    assert shown["dropped"]["comet_rejected"] == 3 + 1
    assert "413" in shown["backends"]["wandb"]["last_refusal"]


def test_media_that_comet_still_lacks_outlives_its_exporter(lab, comet):
    lab.env |= NO_EXIT_WAIT
    comet.faults["upload"] = 503
    lab.python("ranklog.init(id='r').log({'x': 1, 'note': ranklog.Text('hi')})").wait()
    eventually(lambda: (view := lab.backend("r", "comet"))["sent"] and view["error"])
    assert lab.backend("r", "comet")["pending"] > 0
    only(lab.exporters()).kill()
    comet.faults.clear()
    lab.wait()
    assert (only(comet.experiments).series("x"), len(only(comet.experiments).uploads)) == ([(0, 1)], 1)


def test_a_row_is_not_blamed_for_the_console_or_the_summary_that_shared_its_upload_to_wandb(lab, wandb):
    wandb.poison, wandb.poisoned_streams = "poison", {"output.log", "wandb-summary.json"}
    lab.python("run = ranklog.init(id='r')\nprint('poison')\nrun.summary['best'] = 'poison'\nrun.log({'x': 0})").wait()
    eventually(lambda: lab.backend("r", "wandb")["state"] == "delivered")
    assert (wandb.runs["r"].series("x"), wandb.runs["r"].exit_code) == ([(0, 0)], 0)
    assert "the summary" in lab.backend("r", "wandb")["last_refusal"]


def test_a_row_that_wandb_refuses_for_its_media_arrives_without(lab, wandb):
    wandb.poison = "histogram"
    lab.python("ranklog.init(id='r').log({'x': 0, 'spread': ranklog.Histogram([1, 2])})").wait()
    eventually(lambda: lab.backend("r", "wandb")["state"] == "delivered")
    assert (wandb.runs["r"].series("x"), lab.show("r")["dropped"]) == ([(0, 0)], {"wandb_rejected": 1})

"""Comet's points and assets carry no address, and still arrive once. Reading them back shows it."""

import json
from collections import Counter

import pytest

from tests.support.lab import NO_EXIT_WAIT, only

EVERYTHING = """
    import pathlib
    run = ranklog.init(id="r")
    for step in range(3):
        run.log({"x": step / 3, "odd": float("nan"), "word": "007"}, step=step)
    run.log({"page": ranklog.Html("<p>hi</p>"), "samples": [ranklog.Text("a"), ranklog.Text("b")]}, step=3)
    os.mkdir("model")
    for content in ("old", "newer"):
        for name in ("notes.txt", "model/a.pt", "model/b.pt"):
            pathlib.Path(name).write_text(content)
        run.log_file("notes.txt")
        run.log_artifact("model", type="model")
"""


def verdict(lab, code=0):
    return json.loads(lab.cli("verify", "r", "--json", code=code).stdout)["comet"]


def lose_first_replies(comet, lab, *, kill):
    """The first request of each kind that changes something takes effect, and is never answered."""
    lost = []

    def watch(route, args, taken):
        kind = route, args.get("type"), "artifactVersionId" in args
        changes = route.endswith(("/upload", "upsert", "artifacts/state")) or args.get("values") or "html" in args
        if taken and changes and kind not in lost:
            lost.append(kind)
            for exporter in lab.exporters() if kill and len(lost) in (2, 5) else ():
                exporter.kill()
            raise ConnectionAbortedError

    comet.watch = watch
    return lost


@pytest.mark.parametrize("kill", [False, True])
def test_nothing_is_doubled_by_a_lost_reply_or_a_kill(lab, comet, kill):
    lost = lose_first_replies(comet, lab, kill=kill)
    lab.python(EVERYTHING, **NO_EXIT_WAIT).wait()
    lab.wait()
    experiment = only(comet.experiments)
    assert len(lost) >= 7, lost
    assert Counter(point["metricName"] for point in experiment.metrics) == {"x": 3, "odd": 3, "word": 3}
    assert Counter(upload["fileName"] for upload in experiment.uploads) == {
        "samples/0": 1, "samples/1": 1, "notes.txt": 2, "a.pt": 2, "b.pt": 2, "ranklog/non_finite": 1,
    }  # fmt: skip
    assert sum("html" in body for _, body in experiment.writes) == 1
    assert [version["state"] for version in comet.artifacts["model"]] == ["CLOSED", "CLOSED"]
    assert verdict(lab)["result"] == "whole"


def test_verify_finds_what_is_missing_doubled_or_different_and_accounts_for_what_comet_cannot_hold(lab, comet):
    comet.most_assets["text-sample"] = 0
    lab.python(EVERYTHING + "    run.log({'essay': 'long' * 300}, step=4)").wait()
    lab.wait()
    found = verdict(lab)
    assert (found["result"], found["values"]["only_in_journal"], found["files"]["arrived"]) == ("accounted for", 3, 5)
    assert {each["reason"]: each["values"] for each in found["only_in_journal"]} == {
        "Comet cuts a text at 1,000 characters": 1,
        "the experiment has as many texts as Comet allows": 1,
    }

    experiment = only(comet.experiments)
    first, second, third = (point for point in experiment.metrics if point["metricName"] == "x")
    experiment.metrics.remove(first)
    experiment.metrics.append(second)
    third["metricValue"] = 9
    experiment.uploads.remove(next(upload for upload in experiment.uploads if upload["fileName"] == "b.pt"))
    differences = {(each["kind"], each["name"], each["step"]) for each in verdict(lab, code=1)["differences"]}
    assert differences == {
        ("missing", "x", 0), ("doubled", "x", 1), ("different", "x", 2), ("missing", "model (save 2)/b.pt", None),
    }  # fmt: skip

    comet.experiments.clear()
    assert "Comet has no experiment" in verdict(lab, code=1)["error"]
    assert comet.experiments == {}


def test_a_run_that_meets_no_trouble_reads_no_metric_back(lab, comet):
    source = "run = ranklog.init()\nfor step in range(3000): run.log({'x': step}, step=step)"
    lab.python(source).wait()
    lab.wait()
    assert len(only(comet.experiments).metrics) == 3000
    assert (comet.hits["experiment/metrics/summary"], comet.hits["experiment/metrics/get-metric"]) == (1, 0)


def test_a_server_that_cannot_say_what_it_has_still_gets_everything(lab, comet):
    comet.faults |= dict.fromkeys(("metrics/summary", "asset/list"), 404)
    lab.python(EVERYTHING).wait()
    lab.wait()
    assert (len(only(comet.experiments).metrics), len(only(comet.experiments).uploads)) == (9, 9)


def test_no_name_leaves_its_folder(lab, comet):
    source = """
        import comet_ml, pathlib
        pathlib.Path("a.txt").write_text("a")
        experiment = comet_ml.start(project="p", experiment_config=comet_ml.ExperimentConfig(log_code=False))
        experiment.log_asset("a.txt", file_name="../../asset.txt")
        experiment.log_model("../../model", "a.txt", file_name="/weights.txt")
    """
    lab.intercepted(source).wait()
    source = """
        run = ranklog.init()
        run.log({"../text": ranklog.Text("a"), "/../table": ranklog.Table(["a"], [[1]])})
        run.log_file("a.txt", "../file.txt")
    """
    lab.python(source).wait()
    lab.wait()
    uploads = [upload for experiment in comet.experiments.values() for upload in experiment.uploads]
    names = {"__/__/asset.txt", "weights.txt", "__/text", "__/table.csv", "__/file.txt"}
    assert {upload["fileName"] for upload in uploads} == names
    assert {upload.get("groupingName") for upload in uploads} == {None, "__/__/model"}


def test_a_scene_is_completed_and_not_begun_again_after_a_kill(lab, comet):
    def kill_once(route, args, taken):
        if taken and route == "asset" and comet.hits[route] == 1:
            only(lab.exporters()).kill()
            raise ConnectionAbortedError

    comet.watch = kill_once
    calls = "".join(f"run.log_points_3d('scene', [[1, 2, {step}]], step={step})\n" for step in range(2))
    lab.intercepted(f"import comet_ml\nrun = comet_ml.start()\n{calls}", **NO_EXIT_WAIT).wait()
    lab.wait()
    experiment = only(comet.experiments)
    filled = [body["assetId"] for route, body in experiment.writes if route == "asset/asset-item"]
    assert len(experiment.scenes) == 2
    assert filled == [scene["assetId"] for scene in experiment.scenes]

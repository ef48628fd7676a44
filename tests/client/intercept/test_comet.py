"""One script, run with Comet's real SDK and then intercepted, must leave the same on the server."""

import sys

from tests.support.lab import only, source_of

EVERYTHING = source_of("all_of_comet")


WRITTEN = {"graph", "html", "projectName", "registryModelName", "version", "tags", "userFileName", "assetItemType"}


def dashboard(experiment):
    def name(item, field):
        return "_".join(filter(None, (item.get("context"), item[field])))

    metrics = [(name(m, "metricName"), m["step"], m.get("epoch"), m["metricValue"]) for m in experiment.metrics]
    validated = [m for m in experiment.metrics if m.get("context") == "validate"]
    uploads = [
        (each.get("figName") or each["fileName"], each.get("type", "image" if "figName" in each else None),
         each.get("step"), each.get("groupingName"), each.get("type") == "embeddings" or each["sha256"])
        for each in experiment.uploads
    ]  # fmt: skip
    return {
        "place": (experiment.project, experiment.workspace, experiment.tags, experiment.crashed),
        "metrics": sorted(metric for metric in metrics if metric[0] != "process duration"),
        "by time": [m["metricValue"] for m in sorted(validated, key=lambda m: m["timestamp"])],
        "parameters": experiment.params,
        "others": {key: value for key, value in experiment.others.items() if not key.startswith(("ranklog/", "sys."))},
        "uploads": sorted(uploads, key=str),
        "writes": sorted(
            (route.rpartition("/")[2], [body[field] for field in WRITTEN if field in body])
            for route, body in experiment.writes
            if WRITTEN & body.keys()
        ),
    }


def test_the_dashboard_looks_as_it_did(lab, comet):
    script = lab.unchanged(EVERYTHING)
    real = lab.start(sys.executable, script, "--size", 3).wait().reports
    job = lab.intercepted(script, "--size", 3).wait()
    ours = job.reports
    assert (ours[2], f"is at {comet.url}{ours[0][0]}" in job.stderr) == (True, True)
    assert (ours[0][1:], ours[1], len(real[1]) > 2) == (
        real[0][1:],
        ["MainThread", "ranklog-sender", "ranklog-time"],
        True,
    )
    expected, found = (dashboard(comet.experiments[each[0][0]]) for each in (real, ours))
    assert (len(expected["metrics"]), len(expected["uploads"]), expected["parameters"]["size"]) == (15, 13, 3)
    assert len(expected["writes"]) == 6
    for part in expected:
        assert found[part] == expected[part], part
    assert ("non_finite" in str(comet.experiments[ours[0][0]].others), comet.notifications) == (True, ["Look"] * 2)
    assert (lab.show()["dropped"], lab.show()["ignored"]) == ({}, {})


def test_each_kind_of_experiment_is_carried_and_one_that_exists_goes_on(lab, comet):
    job = lab.intercepted("""
        import comet_ml, pathlib
        from PIL import Image
        first = comet_ml.Experiment(project_name="p")
        first.log_metric("x", 1, step=1)
        artifact = comet_ml.Artifact("data", "dataset", aliases=["best"])
        artifact.add(__file__, "code.py")
        first.log_artifact(artifact)
        first.register_callback(print)
        boxes = [{"name": "truth", "data": [{"label": "cat", "boxes": [[0, 0, 1, 1]]}]}]
        first.log_image(Image.new("RGB", (1, 1)), "boxed", annotations=boxes, step=1)
        first.end()
        again = comet_ml.ExistingExperiment(previous_experiment=first.get_key())
        again.log_metric("x", 2, step=2)
        report([first.get_key(), again.get_metric("x"), again.get_tags()])
        comet_ml.OfflineExperiment(project_name="p", offline_directory="archives").log_metric("x", 3, step=3)
        comet_ml.Experiment(disabled=True).log_metric("x", 4)
    """).wait()
    key, *read = only(job.reports)
    assert (list(comet.experiments), comet.experiments[key].series("x"), read) == ([key], [(1, 1), (2, 2)], [2, []])
    image = only([each for each in comet.experiments[key].uploads if "imageId" in each])
    assert (image["metadata"]["annotations"][0]["name"], "is live" in job.stderr) == ("truth", False)
    online, offline = (lab.show(run["id"]) for run in lab.runs())
    assert (online["attempts"], list(online["ignored"])) == (2, ["comet_ml.Experiment.register_callback"])
    assert [file["aliases"] for file in online["files"] if file["type"] == "dataset"] == [["best"]]
    assert (offline["summary"]["x"], offline["backends"]["comet"]["url"][-4:]) == (3, ".zip")

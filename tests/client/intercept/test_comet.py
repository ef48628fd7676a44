"""One script, run with Comet's real SDK and then intercepted, must leave the same on the server."""

import sys

from tests.support.lab import only

EVERYTHING = """
    import io, pathlib, pickle, random, threading, numpy as np, comet_ml
    from PIL import Image
    settings = comet_ml.ExperimentConfig(
        name="first", tags=["a"], log_env_details=False, log_code=False, auto_log_co2=False,
        log_git_metadata=False, log_git_patch=False, auto_output_logging=False)
    experiment = comet_ml.start(project="p", workspace="tester", experiment_config=settings)
    assert isinstance(experiment, comet_ml.Experiment) and experiment is comet_ml.get_running_experiment()
    experiment.log_parameters({"lr": 0.1, "seed": None, "optimizer": {"name": "adam"}})
    experiment.log_parameter("epochs", 2)
    experiment.add_tag("b")
    experiment.add_tags(["c"])
    for epoch in range(2):
        experiment.set_epoch(epoch)
        with experiment.train():
            for step in (10 * epoch, 10 * epoch + 5):
                experiment.log_metrics({"loss": np.float32(step / 2), "grad": {"norm": 2}}, step=step)
        with experiment.test():
            experiment.log_metric("accuracy", epoch / 4)
    experiment.log_metric("odd", float("nan"), step=20, epoch=2)
    with experiment.validate():
        for batch in range(3):
            experiment.log_metric("loss", batch, step=1)
            time.sleep(0.002)
        experiment.log_parameter("sizes", [1, {"a": None}])
    experiment.log_metric("between", 1, step=20.5)
    experiment.log_other("nothing", None)
    experiment.log_other("best", 0.25)
    experiment.log_image(Image.new("RGB", (2, 2)), "black", step=3)
    experiment.log_html("<b>hi</b>")
    experiment.log_remote_asset("s3://bucket/data", "data")
    random.seed(0)  # it names an embedding's files
    experiment.log_embedding([[1, 2], [3, 4]], ["a", "b"], template_filename="template.json")
    experiment.log_points_3d("scene", [[1, 2, 3]], step=8)
    experiment.create_symlink("elsewhere")
    experiment.send_notification("Look", "running")
    experiment.set_name("renamed")
    experiment.log_image(Image.new("RGB", (4, 4)), "black", step=3)
    experiment.log_text("a sample", step=4)
    experiment.log_table("table.csv", [[1, 2]], headers=["x", "y"])
    experiment.log_curve("curve", [1, 2], [3, 4], step=5)
    experiment.log_confusion_matrix([0, 1], [0, 0], step=6)
    experiment.log_histogram_3d([1, 2, 2], "spread", step=7)
    pathlib.Path("net.bin").write_text("weights")
    experiment.log_model("net", "net.bin")
    experiment.register_model("net", version="1.2.3", tags=["best"])
    experiment.log_asset(io.BytesIO(b"bytes"), "folder/raw.bin")
    experiment.set_model_graph("Linear()")
    report([experiment.get_key(),
            experiment.get_name(), experiment.get_parameter("lr"), experiment.get_metric("accuracy")])
    report(sorted({thread.name for thread in threading.enumerate()} - {"rank" "log-page"}))
    report(experiment.url.endswith(experiment.get_key()))
    experiment.end()
"""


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
    assert (ours[0][1:], ours[1], len(real[1]) > 2) == (real[0][1:], ["MainThread", "ranklog-sender"], True)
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

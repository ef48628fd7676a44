"""Against a real `mlflow server`, read back with MLflow's own client."""

import base64
import json
import math

import pytest

from ranklog._backends.mlflow import Mlflow
from ranklog_sidecar.backends.mlflow import limits
from tests.support.lab import NO_EXIT_WAIT, eventually, only

KEYS = ["val/acc@1", "val/acc#1", "../up", "/root", "a//b", "a/", ".", "naïve ✓", "x" * 256, "x" * 255, "rank:0", "a b"]


def test_a_run_arrives_with_its_params_tags_files_and_odd_keys(lab, mlflow, tmp_path):
    source = f"""
        config = dict(lr=0.1, model=dict(depth=3), long="x" * 7000) | dict.fromkeys(map(str, range(250)), 1)
        run = ranklog.init(id="r", name="base", tags=["a"], notes="why", config=config, backends=["mlflow"])
        run.log({{key: n for n, key in enumerate({KEYS!r})}} | dict(nan=float("nan")), step=7)
        run.log(dict(page=ranklog.Html("<b>hi</b>")), step=8)
        open("model.pt", "w").write("weights")
        run.log_artifact("model.pt", "best", "model")
        run.log_file("model.pt")
        wait_for("sent")
        run.config.update(dict(lr=0.2))
        run.summary["best"] = 0.5
    """
    job = lab.python(source)
    eventually(lambda: lab.backend("r", "mlflow")["sent"] and "lr" in mlflow.run.data.params)
    assert mlflow.run.info.status == "RUNNING"
    lab.touch("sent")
    job.wait()
    lab.wait()
    run, shown = mlflow.run, lab.show()
    params, tags = run.data.params, run.data.tags
    assert (run.info.run_name, run.info.status, shown["dropped"]) == ("base", "FINISHED", {})
    assert shown["backends"]["mlflow"]["url"].endswith(f"/runs/{run.info.run_id}")
    assert (len(params), params["lr"], params["model.depth"], params["long"]) == (253, "0.1", "3", "x" * 6000)
    assert [tags[name] for name in ("config.lr", "summary.best", "tag.a", "mlflow.note.content")] == [
        "0.2",
        "0.5",
        "",
        "why",
    ]
    assert [run.data.metrics[limits.name(key)] for key in KEYS] == list(range(len(KEYS)))
    nan = only(mlflow.client.get_metric_history(run.info.run_id, "nan"))
    assert (nan.step, math.isnan(nan.value)) == (7, True)
    assert nan.timestamp == int(only(lab.history("r", "--key", "nan"))["time"] * 1000)
    files = mlflow.files(tmp_path)
    assert (files["artifacts/best/model.pt"], files["files/model.pt"]) == (b"weights", b"weights")
    assert b"<b>hi</b>" in files["media/page/8-rank0-0.html"]


@pytest.mark.parametrize(
    ("variables", "header"),
    [
        ({"MLFLOW_TRACKING_TOKEN": "s3cr3t:x"}, "Bearer s3cr3t:x"),
        (
            {"MLFLOW_TRACKING_USERNAME": "ana", "MLFLOW_TRACKING_PASSWORD": "s3cr3t:x"},
            "Basic " + base64.b64encode(b"ana:s3cr3t:x").decode(),
        ),
    ],
    ids=["token", "password"],
)
def test_sync_sends_an_old_run_with_the_shells_sign_in_and_the_guilty_rank(lab, mlflow, variables, header):
    source = "run = ranklog.init(backends=[]); run.log({'x': run.rank}, step=0); assert run.rank == 0, 'bad batch'"
    for code, job in enumerate(lab.ranks(source, 2)):
        job.wait(code)
    lab.cli("sync", "job", "--to", "mlflow", "--project", mlflow.experiment, **variables)
    run = mlflow.run
    assert (run.info.status, run.data.tags["ranklog.failure.rank"], mlflow.series("x")) == ("FAILED", "1", [(0, 0.5)])
    assert "bad batch" in run.data.tags["ranklog.failure"]
    assert mlflow.sign_ins == {header}
    eventually(lambda: not lab.files_holding("s3cr3t"))


def test_a_lab_daemon_sends_only_to_the_server_that_its_admin_has_named(lab, mlflow):
    job = lab.listen("tcp") | NO_EXIT_WAIT
    source = "ranklog.init(id=sys.argv[1], backends=['mlflow']).log({'x': 1})"
    lab.python(source, "other", **job, MLFLOW_TRACKING_URI=mlflow.real.url).wait()
    assert "allowed_vendor_urls" in eventually(lambda: lab.backend("other", "mlflow")["error"])
    assert mlflow.client.get_experiment_by_name(mlflow.experiment) is None
    lab.python(source, "unset", **job, MLFLOW_TRACKING_URI=None).wait()
    lab.wait("unset", **job)
    assert mlflow.series("x") == [(0, 1)]


@pytest.mark.parametrize("uri", ["file:///tmp/mlruns", "sqlite:///mlflow.db", "./mlruns"])
def test_a_tracking_uri_that_is_no_server_is_an_error(lab, uri):
    job = lab.python("ranklog.init(backends=['mlflow'])", MLFLOW_TRACKING_URI=uri).wait(1)
    assert "http" in job.stderr.splitlines()[-1]
    assert "MLFLOW_TRACKING_URI" in job.stderr.splitlines()[-1]


def test_a_batch_keeps_within_mlflows_count_and_size():
    metrics = [limits.metric("é" * 250, 1, 1.0, step) for step in range(2500)]
    for items, most in (
        (metrics, 1000),
        ([{"key": "k", "value": "✓" * 6000}] * 250, 100),
        ([{"key": "k", "value": ""}] * 250, 100),
    ):
        batches = list(limits.batches(items, most))
        assert [item for batch in batches for item in batch] == items
        assert all(0 < len(batch) <= most and len(json.dumps(batch)) < 10**6 for batch in batches)


def test_a_sign_in_comes_from_mlflows_file_and_one_in_the_url_is_not_stored_with_it(monkeypatch, tmp_path):
    (tmp_path / ".mlflow").mkdir()
    saved = "[mlflow]\nmlflow_tracking_username = ana\nmlflow_tracking_password = saved\n"
    (tmp_path / ".mlflow/credentials").write_text(saved)
    monkeypatch.setenv("HOME", str(tmp_path))
    for uri, key in (("http://127.0.0.1:9/m", "ana:saved"), ("http://ben:p%40ss@127.0.0.1:9/m", "ben:p@ss")):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        found = Mlflow().settings()
        assert (found["url"].value, found["key"].value) == ("http://127.0.0.1:9/m", key)

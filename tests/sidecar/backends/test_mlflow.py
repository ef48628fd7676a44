"""Against a real `mlflow server`, read back with MLflow's own client."""

import base64
import json
import math
import os
import ssl
import stat
from types import SimpleNamespace
from unittest import mock

import pytest
import trustme

from ranklog._contract.protocol import Destination
from ranklog_sidecar.backends import StuckError
from ranklog_sidecar.backends.mlflow import limits, sign_in
from ranklog_sidecar.store import Accounts
from tests.support import mlflow_server
from tests.support.lab import NO_EXIT_WAIT, Lab, eventually, only, under

KEYS = ["val/acc@1", "val/acc#1", "../../up", "/root", "a//b", "a/", ".", "naïve ✓", "x" * 256, "loss:train", "a b"]
LOGS_A_FILE = """
    run = ranklog.init(id="r", backends=["mlflow"])
    run.log({"note": "hi"}, step=0)
    run.log({"x": 1}, step=1)
    open("model.pt", "w").write("weights")
    run.log_file("model.pt")
"""


def test_a_run_arrives_with_its_params_tags_files_and_odd_keys(lab, mlflow, tmp_path):
    source = f"""
        import numpy
        config = dict(lr=0.1, model=dict(depth=3), long="x" * 7000, nul="a\\0b")
        config |= dict.fromkeys(map(str, range(250)), 1)
        run = ranklog.init(id="r", name="base", tags=["a"], notes="why", config=config, backends=["mlflow"])
        run.log({{key: n for n, key in enumerate({KEYS!r})}} | dict(nan=float("nan")), step=7)
        run.log(dict(page=ranklog.Html("<b>hi</b>"), inf=float("inf")), step=8)
        run.log(dict(picture=ranklog.Image(numpy.zeros((2, 2), "uint8"), caption="a cat")), step=8)
        open("model.pt", "w").write("weights")
        run.log_file("model.pt")
        os.rename("model.pt", "100%25 #1?.pt")
        run.log_file("100%25 #1?.pt")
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
    assert (len(params), params["lr"], params["model.depth"], params["long"]) == (254, "0.1", "3", "x" * 6000)
    assert [tags[name] for name in ("config.lr", "summary.best", "tag.a", "mlflow.note.content")] == [
        "0.2",
        "0.5",
        "",
        "why",
    ]
    assert [run.data.metrics[limits.name(key)] for key in KEYS] == list(range(len(KEYS)))
    assert ("loss:train" in run.data.metrics, params["nul"]) == (True, "a␀b")
    nan = only(mlflow.client.get_metric_history(run.info.run_id, "nan"))
    assert (nan.step, math.isnan(nan.value)) == (7, True)
    assert nan.timestamp == int(only(lab.history("r", "--key", "nan"))["time"] * 1000)
    files = mlflow.files(tmp_path)
    assert files["files/model.pt"] == files[f"files/{limits.path('100%25 #1?.pt')}"] == b"weights"
    assert (files["long-values/long.txt"], files["media/picture/8-rank0-0.caption.txt"]) == (b"x" * 7000, b"a cat")
    assert b"<b>hi</b>" in files["media/page/8-rank0-0.html"]
    lab.cli("verify", "r")


def test_each_version_of_an_artifact_or_a_file_has_its_own_place_and_an_alias_leads_to_it(lab, mlflow, tmp_path):
    source = """
        run = ranklog.init(id="r", backends=["mlflow"])
        for content, aliases in (("A", []), ("B", []), ("B", ["best"]), ("A", ["last"])):
            open("model.pt", "w").write(content)
            run.log_artifact("model.pt", "model", "model", aliases=aliases, metadata={"aliases": len(aliases)})
            run.log_file("model.pt")
            run.flush()
    """
    lab.python(source).wait()
    lab.wait()
    files, tags = mlflow.files(tmp_path), mlflow.run.data.tags
    assert {path: data for path, data in files.items() if path.endswith(".pt")} == {
        "artifacts/model/v0/model.pt": b"A",
        "artifacts/model/v1/model.pt": b"B",
        "artifacts/model/v2/model.pt": b"A",
        "earlier-files/v0/model.pt": b"A",
        "earlier-files/v1/model.pt": b"B",
        "files/model.pt": b"A",
    }
    assert (tags["artifact.model:best"], tags["artifact.model:latest"]) == ("artifacts/model/v1", "artifacts/model/v2")
    assert [save["metadata"] for save in json.loads(files["artifacts/model/v1.json"])] == [
        {"aliases": 0},
        {"aliases": 1},
    ]
    assert {file["version"] for file in lab.show()["files"] if "best" in file["aliases"]} == {1}

    (tmp_path / "model.pt").write_text("C")
    mlflow.client.log_artifact(mlflow.run.info.run_id, str(tmp_path / "model.pt"), "artifacts/model/v1")
    verified = lab.cli("verify", "r", code=1)
    assert "artifacts/model/v1/model.pt" in verified.stdout + verified.stderr
    assert "artifacts/model/v0/model.pt" not in verified.stdout + verified.stderr


@pytest.fixture
def with_workspaces(lab, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("server")) as host:
        server = mlflow_server.Server(host, "--enable-workspaces").start().wait()
        lab.env |= {"MLFLOW_TRACKING_URI": server.url, "MLFLOW_EXPERIMENT_NAME": "beaten by the id"}
        yield server


@pytest.mark.heavy
def test_mlflows_variables_choose_the_workspace_the_experiment_and_the_run(lab, with_workspaces):
    from mlflow.utils.workspace_context import WorkspaceContext

    source = """
        for id in sys.argv[1:]:
            run = ranklog.init(id=id, backends=["mlflow"])
            run.log({id: 1})
            open("model.pt", "w").write(id)
            run.log_artifact("model.pt", "model", "model")
            run.finish()
    """
    client = with_workspaces.client()
    client.create_workspace("team")
    with WorkspaceContext("team"):
        experiment = client.create_experiment("theirs")
        theirs = client.create_run(experiment, run_name="prepared").info.run_id
        variables = {"MLFLOW_WORKSPACE": "team", "MLFLOW_EXPERIMENT_ID": experiment, "MLFLOW_RUN_ID": theirs}
        for ids in (["first", "second"], ["again"]):
            lab.python(source, *ids, **variables).wait()
            lab.wait()
        runs = {run.info.run_name: sorted(run.data.metrics) for run in client.search_runs([experiment])}
        assert runs == {"prepared": ["again", "first"], lab.show("second")["name"]: ["second"]}
        newest = client.get_run(theirs).data.tags["artifact.model:latest"]
        for folder, content in (("artifacts/model/v0", "first"), (newest, "again")):
            with open(client.download_artifacts(theirs, f"{folder}/model.pt", str(lab.path))) as file:
                assert file.read() == content
    assert lab.backend("first", "mlflow")["url"].endswith(f"/runs/{theirs}?workspace=team")
    assert [each.name for each in client.search_experiments()] == ["Default"]


def test_files_go_to_the_experiments_own_folder_and_numbers_do_not_wait_for_it(lab, mlflow):
    root = lab.path / "shared" / "root"
    mlflow.client.create_experiment(mlflow.experiment, artifact_location=str(root))
    root.parent.touch()  # in the folder's way
    lab.python("\n    os.umask(0o027)" + LOGS_A_FILE, **NO_EXIT_WAIT).wait()
    eventually(lambda: "must wait" in (lab.backend("r", "mlflow")["error"] or "") and mlflow.series("x"))
    assert (lab.backend("r", "mlflow")["state"], lab.backend("r", "mlflow")["sent"]) == ("retrying", 0)
    root.parent.unlink()
    lab.wait()
    files = {path.name: path for path in root.rglob("*") if path.is_file()}
    assert {name: path.read_text() for name, path in files.items()} == {"0.txt": "hi", "model.pt": "weights"}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, files["model.pt"])] == [0o750, 0o640]


@pytest.mark.parametrize("kind", ["folder", "other server"])
def test_a_lab_daemon_follows_no_experiment_to_a_root_of_its_own_and_says_what_stays(lab, mlflow, kind):
    with mlflow_server.Proxy(mlflow.real, "") as other:
        roots = {"folder": str(lab.path / "root"), "other server": other.url.replace("http", "mlflow-artifacts")}
        mlflow.client.create_experiment(mlflow.experiment, artifact_location=roots[kind])
        job = lab.listen("tcp")
        lab.python(LOGS_A_FILE, **job).wait()
        lab.wait("r", **job)
    assert (mlflow.series("x"), other.sign_ins, (lab.path / "root").exists()) == ([(1, 1)], set(), False)
    assert "only through the tracking server" in lab.read("show", "r", **job)


@pytest.mark.parametrize("daemon", ["private", "lab"])
def test_certificates_sign_in_and_a_labs_daemon_gets_no_other_secret(lab, mlflow, daemon):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(lab.work / "ca.pem")
    authority.issue_cert("ana").private_key_and_cert_chain_pem.write_to_path(lab.work / "ana.pem")
    with mlflow_server.Proxy(mlflow.real, mlflow.experiment, tls) as secured:
        lab.env["MLFLOW_TRACKING_URI"] = secured.url
        job = lab.listen("tcp") if daemon == "lab" else {}
        variables = {"MLFLOW_TRACKING_SERVER_CERT_PATH": "ca.pem", "MLFLOW_TRACKING_CLIENT_CERT_PATH": "ana.pem"}
        secured.fail = 503  # the daemon keeps the key meanwhile
        lab.python(LOGS_A_FILE, AWS_SECRET_ACCESS_KEY="s3cr3t", **variables, **job, **NO_EXIT_WAIT).wait()
        key = eventually(lambda: under(lab.home.path, "mlflow.key"))[0].read_text()
        assert ("s3cr3t" in key, "PRIVATE KEY" in key) == (daemon == "private", daemon == "lab")
        secured.fail = None
        lab.wait("r", **job)
    assert mlflow.series("x") == [(1, 1)]
    eventually(lambda: lab.files_holding("s3cr3t") + lab.files_holding("PRIVATE KEY") == [lab.work / "ana.pem"])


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
    lab.python(source, "local", **job, MLFLOW_TRACKING_URI="sqlite:///mlflow.db").wait()
    assert "only to servers" in eventually(lambda: lab.backend("local", "mlflow")["error"])
    assert (mlflow.client.get_experiment_by_name(mlflow.experiment), under(lab.path, "mlflow.db")) == (None, [])
    lab.python(source, "unset", **job, MLFLOW_TRACKING_URI=None).wait()
    lab.wait("unset", **job)
    ben = job | {"RANKLOG_TOKEN": Accounts(lab.home).add("ben"), "MLFLOW_RUN_ID": mlflow.run.info.run_id}
    lab.python(source, "intruder", **ben).wait()
    assert "another account's" in eventually(lambda: lab.backend("intruder", "mlflow")["error"])
    assert mlflow.series("x") == [(0, 1)]


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"MLFLOW_TRACKING_AUTH": "kubernetes"}, "cannot sign in by MLFLOW_TRACKING_AUTH"),
        ({"MLFLOW_TRACKING_AWS_SIGV4": "true"}, "only with the job's own AWS_ACCESS_KEY_ID"),
        ({"MLFLOW_TRACKING_CLIENT_CERT_PATH": "/the/daemons.pem"}, "opens no path of a job's"),
    ],
)
def test_a_lab_daemon_lends_a_job_no_sign_in_of_its_own(variables, advice):
    target = SimpleNamespace(user="ana", key=json.dumps(variables), destination=Destination(url="http://127.0.0.1:9"))
    with pytest.raises(StuckError, match=advice), mock.patch.dict(os.environ):
        sign_in.prepare(target)


def test_a_lab_daemon_takes_only_a_sign_in_from_a_key():
    variables = {"MLFLOW_TRACKING_TOKEN": "t", "MLFLOW_TRACKING_URI": "sqlite:///x", "AWS_PROFILE": "daemon"}
    destination = Destination(url="http://127.0.0.1:9", directory="/")
    target = SimpleNamespace(user="ana", key=json.dumps(variables), destination=destination, timeout=60)
    with mock.patch.dict(os.environ, clear=True):
        assert sign_in.prepare(target) == destination.url
        assert os.environ.keys() & variables.keys() == {"MLFLOW_TRACKING_TOKEN"}
    assert os.getcwd() != "/"

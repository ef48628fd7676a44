"""MLflow's stores that need no server, and the habits of its file store."""

import pytest

from tests.support import mlflow_server
from tests.support.lab import NO_EXIT_WAIT, Lab, eventually, only

pytestmark = pytest.mark.heavy


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(str(uri))


def runs_in(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id], run_view_type=3)


def series(client, run, key):
    return [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, key)]


@pytest.fixture(autouse=True)
def file_store_allowed(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")


def test_two_runs_at_once_make_the_default_database_in_their_jobs_directory(lab):
    source = """
        os.makedirs("job", exist_ok=True)
        os.chdir("job")
        run = ranklog.init("p", id=sys.argv[1], name=sys.argv[1], backends=["mlflow"])
        run.log({"x": 1, "note": sys.argv[1]}, step=0)
    """
    for job in (lab.python(source, "default"), lab.python(source, "named", MLFLOW_TRACKING_URI="sqlite:///mlflow.db")):
        job.wait()
    lab.wait()
    client = client_of(f"sqlite:///{lab.work}/job/mlflow.db")
    assert {run.info.run_name: series(client, run, "x") for run in runs_in(client, "p")} == {
        "default": [(0, 1)],
        "named": [(0, 1)],
    }
    assert sorted(path.read_text() for path in (lab.work / "job/mlruns").rglob("0.txt")) == ["default", "named"]
    assert sorted(path.name for path in (lab.work / "job").iterdir()) == ["mlflow.db", "mlruns"]
    assert lab.backend("named", "mlflow")["url"].startswith(f"sqlite:///{lab.work}/job/mlflow.db#")


def test_a_folder_takes_keys_that_lie_within_one_another_and_a_restored_run_lacks_nothing(lab):
    source = """
        run = ranklog.init("p", id="r", backends=["mlflow"], config={"a": 1, "a/b": 2})
        run.log({"x": 0, "x/rank0": 5, "é" * 200: 6}, step=0)
        wait_for("deleted")
        run.log({"x": 1}, step=1)
    """
    job = lab.python(source, MLFLOW_TRACKING_URI="runs", **NO_EXIT_WAIT)
    eventually(lambda: lab.backend("r", "mlflow")["sent"])
    client = client_of(lab.work / "runs")
    experiment = client.get_experiment_by_name("p").experiment_id
    id = only(client.search_runs([experiment])).info.run_id
    client.delete_run(id)
    lab.touch("deleted")
    job.wait()
    eventually(lambda: lab.backend("r", "mlflow")["stuck"])
    assert "restore it" in lab.backend("r", "mlflow")["error"]
    client.restore_run(id)
    client.rename_experiment(experiment, "renamed")
    lab.cli("sync")
    run = only(runs_in(client, "renamed"))
    assert (run.info.status, series(client, run, "x"), lab.show()["dropped"]) == ("FINISHED", [(0, 0), (1, 1)], {})
    assert (sorted(run.data.metrics.values()), sorted(run.data.params.values())) == ([1, 5, 6], ["1", "2"])
    lab.cli("verify", "r")


@pytest.mark.long
def test_a_server_with_a_file_store_gets_no_point_twice_when_a_reply_is_lost(lab, tmp_path_factory):
    lost = []

    def lose_the_first_reply(route, body, taken):
        if taken and "metrics" in body and not lost:
            lost.append(route)
            raise ConnectionAbortedError

    with Lab(tmp_path_factory.mktemp("server")) as host:
        server = mlflow_server.Server(host, store="mlruns").start().wait()
        with mlflow_server.Proxy(server, "p") as proxy:
            proxy.watch = lose_the_first_reply
            source = "ranklog.init('p', backends=['mlflow']).log({'x': 1, 'nan': float('nan')}, step=3)"
            lab.python(source, MLFLOW_TRACKING_URI=proxy.url).wait()
            lab.wait()
            assert (lost, proxy.series("x"), len(proxy.series("nan"))) == (["runs/log-batch"], [(3, 1)], 1)


def test_a_daemon_without_mlflows_client_keeps_the_run_and_says_what_to_install(lab):
    (lab.path / "site").mkdir()
    (lab.path / "site/mlflow.py").write_text("raise ImportError")
    source = "ranklog.init(id='r', backends=['mlflow']).log({'x': 1})"
    lab.python(source, PYTHONPATH=f"{lab.path}/site:{lab.env.get('PYTHONPATH', '')}", **NO_EXIT_WAIT).wait()
    assert "install ranklog[mlflow-client]" in eventually(lambda: lab.backend("r", "mlflow")["error"])

import gc
import os
import subprocess
from pathlib import Path

import pytest

from tests.standins import comet_server, wandb_server
from tests.support import mlflow_server
from tests.support.cluster import ADDRESSES, Cluster
from tests.support.event_files import EventFiles
from tests.support.lab import COMET_KEY, FOREIGN, QUIET, WANDB_KEY, Lab
from tests.support.wire import Bench

# Before any import of a vendor's SDK: no telemetry, and no key or setting of whoever runs the tests.
for name in [name for name in os.environ if name.startswith(FOREIGN)]:
    del os.environ[name]
os.environ.update(QUIET)
gc.set_threshold(50_000)

_HEAVY_FIXTURES = {"small_disk", "browser", "cluster", "real_mlflow"}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that skips for any lack but a GPU's.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "integrations" or _HEAVY_FIXTURES & set(item.fixturenames):
            item.add_marker("heavy")
    items.sort(key=lambda item: item.path.parent.name != "integrations")  # slowest first, so the workers end together


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unless_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unless_skipped((yield), collector.config)


def _unless_skipped(report, config):
    if report.skipped and config.getoption("--no-skips") and "there is no GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this: {report.longrepr}"
    return report


@pytest.fixture
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as made:
        paths = str(Path(__file__).parent / "support" / "site"), made.env.get("PYTHONPATH")
        made.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        yield made


@pytest.fixture
def small_disk(lab):
    """The lab's home, on a file system of 8 MiB."""
    lab.home.path.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", lab.home.path], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    yield lab.home.path
    subprocess.run(["umount", "--lazy", lab.home.path], check=True)


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


@pytest.fixture
def slurm(cluster):
    return cluster.start_slurm()


@pytest.fixture
def lab_wandb(lab, cluster):
    """A W&B stand-in that all machines of the cluster reach."""
    with cluster.inside("login", lambda: wandb_server.StandIn(host=ADDRESSES["login"])) as server:
        lab.env |= {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": WANDB_KEY}
        yield server


@pytest.fixture
def wandb(lab):
    """A W&B stand-in, with its URL and a key in the lab's environment."""
    with wandb_server.StandIn() as server:
        lab.env |= {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": WANDB_KEY}
        yield server


@pytest.fixture
def comet(lab):
    """A Comet stand-in, with its URL and a key in the lab's environment."""
    with comet_server.StandIn(api_key=COMET_KEY) as server:
        lab.env |= {"COMET_URL_OVERRIDE": server.url, "COMET_API_KEY": COMET_KEY}
        yield server


@pytest.fixture(scope="session")
def real_mlflow(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("mlflow")) as own:
        yield mlflow_server.Server(own).start().wait()


@pytest.fixture
def mlflow(lab, real_mlflow):
    """A proxy to a real MLflow server, with its URL in the lab's environment."""
    with mlflow_server.Proxy(real_mlflow, lab.path.name) as proxy:
        lab.env |= {"MLFLOW_TRACKING_URI": proxy.url, "MLFLOW_EXPERIMENT_NAME": proxy.experiment}
        yield proxy


@pytest.fixture
def tensorboard(lab):
    lab.env["RANKLOG_TENSORBOARD_DIR"] = str(lab.path / "events")
    return EventFiles(lab.path / "events")


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "journal.db")
    yield made
    made.journal.close()

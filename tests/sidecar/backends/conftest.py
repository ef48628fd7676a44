import os
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from ranklog._backends import installed
from tests.sidecar.backends.adapters import ADAPTERS
from tests.sidecar.backends.delivery import Delivery
from tests.standins import tiny_server


@pytest.fixture(scope="session")
def tiny_site(tmp_path_factory):
    """A directory in which the wheel of tests/plugin is installed."""
    site = tmp_path_factory.mktemp("site")
    builder = WheelBuilder(str(Path(__file__).parents[2] / "plugin"))
    (wheel,) = builder.build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


@pytest.fixture
def tiny(lab, tiny_site):
    """The plug-in's server. The lab's environment has its URL and a key, and the lab's processes find the plug-in."""
    path = os.pathsep.join(filter(None, (lab.env.get("PYTHONPATH"), str(tiny_site))))
    with tiny_server.StandIn() as server:
        lab.env |= {"TINY_URL": server.url, "TINY_API_KEY": tiny_server.KEY, "PYTHONPATH": path}
        yield server


@pytest.fixture
def install(lab, tiny):
    """Installs one more backend, from the source of a module with a class `It`. The module may use `Tiny`."""
    site = lab.path / "site"
    lab.env["PYTHONPATH"] += f"{os.pathsep}{site}"

    def write(name, source):
        (metadata := site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[ranklog.backends]\n{name} = backend_{name}:It\n")
        (site / f"backend_{name}.py").write_text(f"from ranklog_tiny import Tiny\n{source}\n")

    return write


@pytest.fixture
def without():
    """The variables for a process that lacks those plug-ins."""
    return {"PYTHONPATH": os.environ.get("PYTHONPATH")}


@pytest.fixture
def delivery(request, lab, tiny_site, monkeypatch):
    vendor = ADAPTERS[request.param](request.getfixturevalue(request.param))
    for name in ("PYTHON_TEST_LAB", "PYTHONPATH"):  # exporters inherit these from the supervisor's process
        monkeypatch.setenv(name, lab.env.get(name, ""))
    monkeypatch.syspath_prepend(tiny_site)
    monkeypatch.setattr(installed, "loaded", dict(installed.loaded))
    installed._entry_points.cache_clear()
    made = Delivery(lab, request.param, vendor)
    yield made
    made.supervisor.stop()
    made.bench.journal.close()
    installed._entry_points.cache_clear()

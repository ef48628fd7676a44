"""The product as pip installs it, away from the checkout. These tests need the package index."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.lab import under

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[2]
JOB = """
    import multiprocessing

    def train(rank):
        run = ranklog.init(id="r", rank=rank, world_size=2)
        run.log({"x": 2 * rank}, step=0)

    if __name__ == "__main__":
        report(ranklog.__file__)
        for rank in range(2):
            multiprocessing.get_context("spawn").Process(target=train, args=(rank,)).start()
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("client", "sidecar"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def python(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    return tmp_path / "venv/bin/python"


def pip(python, *arguments):
    return run(sys.executable, "-m", "pip", "--python", python, *arguments)


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_copy_logs_a_multi_process_run(lab, source, python, origin):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", source)  # by way of the source distribution
        (requirement,) = source.glob("dist/*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Source"]):
            run("git", *arguments, cwd=source)
        requirement = f"git+file://{source}"
    # The dependencies are borrowed from this environment, which `make test` installed from the same metadata.
    pip(python, "install", "--no-deps", requirement)
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
    shutil.rmtree(source)

    job = lab.start(python, lab.script(JOB), RANKLOG_BACKENDS="comet", RANKLOG_MODE="offline").wait()
    assert Path(job.reports[0]).is_relative_to(packages)
    assert all((packages / name / "py.typed").exists() for name in ("ranklog", "ranklog_sidecar"))
    assert (packages / "ranklog_sidecar/serve/web/static/index.html").exists()
    lab.start(python.with_name("ranklog"), "wait", "--timeout", 150).wait()
    (row,) = lab.start(python.with_name("ranklog"), "history", "r").wait().reports
    assert (row["value"], row["n"], len(under(lab.home.runs, "*.zip"))) == (1, 2, 1)


def test_the_thin_client_brings_three_libraries_and_says_what_it_needs(lab, source, python):
    pip(python, "install", source / "client")
    installed = {line.partition("==")[0].lower() for line in pip(python, "list", "--format=freeze").split()}
    needs_of_httpx = {"anyio", "certifi", "exceptiongroup", "h11", "httpcore", "idna", "sniffio", "typing_extensions"}
    assert installed - needs_of_httpx == {"ranklog-client", "msgspec", "pyzmq", "httpx"}

    assert "Set RANKLOG_ADDRESS" in lab.start(python, lab.script("ranklog.init()")).wait(1).stderr
    lab.start(python, lab.script(JOB), **lab.listen("http"), RANKLOG_HOME=lab.path / "node").wait()
    assert lab.series("r", "x") == [(0, 1)]

"""ranklog removes and overwrites only what it has made."""

import pytest

from ranklog_sidecar.store import Store
from tests.support.lab import only


@pytest.mark.parametrize("data_dir", ["elsewhere", "."])
def test_logging_an_artifact_removes_the_sdks_copy_and_not_the_users_file(lab, data_dir):
    own = lab.work / "artifacts/staging/model.pt"
    own.parent.mkdir(parents=True)
    own.write_text("weights")
    source = """
        import wandb
        run = wandb.init(project="p", id="r", mode="offline")
        run.log_artifact("artifacts/staging/model.pt", "by-path")
        run.log_artifact("artifacts", "by-folder")
        for policy in ("immutable", "mutable"):
            artifact = wandb.Artifact(policy, "model")
            artifact.add_file("artifacts/staging/model.pt", policy=policy)
            run.log_artifact(artifact)
    """
    lab.intercepted(source, WANDB_DATA_DIR=data_dir, RANKLOG_BACKENDS="none").wait()
    assert list(lab.work.glob("**/staging/*")) == [own]
    assert [file["name"] for file in lab.show("r")["files"]] == ["by-path", "by-folder", "immutable", "mutable"]


def test_a_download_replaces_what_the_run_holds_and_sets_anything_else_aside(lab):
    lab.python("""
        run = ranklog.init(id="r")
        for content in ("first", "second", "never logged"):
            with open("model.pt", "w") as file:
                file.write(content)
            if content != "never logged":
                run.log_artifact("model.pt", "model")
    """).wait()
    for version in (0, 1):
        lab.read("download", "r", "model", "--to", lab.work, "--version", version)
    kept = {path.name: path.read_text() for path in lab.work.glob("*model*")}
    assert kept == {"model.pt": "second", "model.pt.~1~": "never logged"}


def test_a_snapshot_replaces_only_an_earlier_one_of_its_run(lab):
    lab.python("for id in 'ab':\n    with ranklog.init(id=id) as run:\n        run.log({id: 1.0})").wait()
    file = lab.work / "run.ranklog"
    for id in "aab":
        lab.read("snapshot", id, file)
    assert {path.name: lab.show(path)["id"] for path in lab.work.glob("run.ranklog*")} == {
        "run.ranklog": "b",
        "run.ranklog.~1~": "a",
    }
    journal = next(run.journal for run in Store(lab.home).visible_to() if run.id == "a")
    assert "is not a ranklog snapshot" in lab.cli("snapshot", "b", journal, code=1).stderr


def test_a_snapshot_of_another_run_with_the_same_id_leaves_the_first_behind(lab):
    for value in (1, 2):
        node = {"RANKLOG_HOME": lab.path / f"node{value}"}
        lab.python("ranklog.init(id='r').log({'x': int(sys.argv[1])})", value, **node).wait()
        lab.read("snapshot", "r", file := lab.work / f"{value}.ranklog", **node)
        lab.cli("sync", file)
    assert lab.series("r", "x") == [(0, 2)]
    assert lab.series(only(lab.home.runs.glob("*/*/left-behind-*.ranklog")), "x") == [(0, 1)]

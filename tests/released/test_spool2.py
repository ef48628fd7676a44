"""What a spool of format 2 holds must arrive whole in every later version. Never regenerate this fixture."""

import shutil
from pathlib import Path

from tests.support.lab import only

FIXTURE = Path(__file__).parents[1] / "fixtures/spool2"


def test_the_records_of_an_intercepted_script_reach_wandb(lab, wandb):
    shutil.copytree(FIXTURE, lab.home.path)
    assert lab.show("carried")["dropped"] == {}
    lab.cli("sync", "carried", "--to", "wandb")
    run = wandb.runs["carried"]
    row = only(run.history)
    assert (row["x"], row["list"], row["image"]["caption"], run.config["lr"]) == (1, [1, 2], "black", 0.1)
    assert run.files[row["image"]["path"]].startswith(b"\x89PNG")
    assert [metric["1"] for metric in run.config["_wandb"]["m"]] == ["x"]
    assert only(wandb.artifacts)["files"]["net.bin"] == b"weights"
    assert "Look" in [alert["title"] for alert in run.alerts]

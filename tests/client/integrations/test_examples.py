"""Each example, with two real ranks, through to both vendors."""

import os
from pathlib import Path

import pytest

from tests.support.lab import only

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.parametrize(
    ("script", "torchrun", "key", "n", "setting"),
    [
        pytest.param("train_lightning.py", False, "train/loss", 2, "lr", marks=pytest.mark.long),
        pytest.param("train_fabric.py", False, "train/loss", 2, "lr", marks=pytest.mark.long),
        ("train_catalyst.py", False, "train/batch/loss", 1, "lr"),
        pytest.param("train_accelerate.py", True, "train/loss", 1, "lr", marks=pytest.mark.long),
        pytest.param("train_transformers.py", True, "train/loss", 2, "learning_rate", marks=pytest.mark.long),
    ],
)
def test_an_example_gives_one_run(lab, wandb, comet, script, torchrun, key, n, setting):
    # With so long a grace, a run that waited for ranks that never log would fail the test.
    lab.env["RANKLOG_GRACE"] = "1000"
    (lab.torchrun(EXAMPLES / script, 2) if torchrun else lab.python(EXAMPLES / script)).wait()
    lab.wait()
    shown = lab.show()
    assert (shown["state"], shown["world_size"], shown["attempts"]) == ("finished", 2, 1)
    assert (shown["dropped"], shown["alerts"]) == ({}, [])
    rows = lab.history(shown["id"], "--key", key)
    assert len(rows) >= 75
    assert {row["n"] for row in rows} == {n}
    assert rows[-1]["value"] < rows[0]["value"] * 0.7

    run, experiment = only(wandb.runs), only(comet.experiments)
    assert run.series(key) == experiment.series(key) == [(row["step"], row["value"]) for row in rows]
    assert run.config[setting] == experiment.params[setting] == 0.01
    if "lightning" in script:
        ((_, images),) = run.series("sample")
        assert [caption[:8] for caption in images["captions"]] == ["rank 0: ", "rank 1: "]
    if "catalyst" in script:  # the logger was made before DDP, and a rank updated the config
        assert run.config["epochs_done"] == experiment.params["epochs_done"] == 3
    if "transformers" in script:
        assert run.summary["eval/loss"] < 2
        assert "train_runtime" in experiment.others


def test_the_fsdp2_example_logs_the_norms_that_full_tensor_gives(lab, wandb, comet):
    source = f"""
        import runpy
        log, truth = ranklog.Run.log, dict(grad_norm=[], weight_norm=[])

        def noting(run, data, step):
            log(run, data, step)
            for key, values in truth.items():
                values.append([data[key].full_tensor().item(), data[key].to_local().item()])

        ranklog.Run.log = noting
        if runpy.run_path({str(EXAMPLES / "train_fsdp2.py")!r})["run"].rank == 0:
            json.dump(truth, open("truth", "w"))
    """
    lab.torchrun(source, 2).wait()
    lab.wait()
    shown, truth = lab.show(), lab.load("truth")
    assert (shown["state"], shown["world_size"], shown["dropped"]) == ("finished", 2, {})
    assert shown["summary"]["train/loss"] < 1
    assert all(own < 0.9 * whole for whole, own in truth["weight_norm"])
    for key, values in truth.items():
        series, (whole, own) = lab.series(shown["id"], key), zip(*values, strict=True)
        assert [value for _, value in series] == pytest.approx(whole, rel=1e-6)
        assert lab.series(shown["id"], key, "--rank", 0) == list(enumerate(own))
        assert only(wandb.runs).series(key) == only(comet.experiments).series(key) == series


@pytest.mark.long
def test_the_optuna_example_gives_each_trial_its_own_run(lab, wandb, comet):
    lab.python(EXAMPLES / "search_optuna.py").wait()
    lab.wait()
    shown = [lab.show(f"trial-{number}") for number in range(2)]
    assert [(run["state"], run["config"]["lr"]) for run in shown] == [("finished", 0.01), ("finished", 1e-5)]
    assert shown[0]["summary"]["optuna/state"] == "complete"
    assert (len(wandb.runs), len(comet.experiments)) == (2, 2)
    assert len(dict(wandb.runs[shown[0]["id"]].series("train/loss"))) == 300


def test_the_sweep_example_loads_the_best_runs_checkpoint(lab):
    said = lab.python(EXAMPLES / "pick_best.py").wait().stdout.splitlines()[-1]
    assert said.startswith("lr 0.1 won")
    assert float(said.split()[-1]) < 0.01


def test_every_example_is_run_here():
    source = Path(__file__).read_text()
    assert [name for name in os.listdir(EXAMPLES) if name.endswith(".py") and f'"{name}"' not in source] == []

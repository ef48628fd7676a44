"""One accelerate tracker or Catalyst logger, used for one training after another."""

import pytest

from tests.support.lab import source_of


@pytest.mark.long
def test_each_training_is_a_run_with_its_own_config_and_ending(lab):
    source = source_of("repeated_fits")
    lab.python(source).wait(1)
    lab.wait()
    shown = {run["name"]: lab.show(run["id"]) for run in lab.runs()}
    assert {name: (run["state"], run["config"]["fold"], run["attempts"]) for name, run in shown.items()} == {
        "folds": ("finished", 0, 1),
        "folds-fit2": ("finished", 1, 1),
        "search": ("finished", 0, 1),
        "search-fit2": ("failed", 1, 1),
        "search-fit3": ("finished", 2, 1),
        "search-fit4": ("finished", 3, 1),
        "ddp": ("finished", 0, 1),
        "ddp-fit2": ("failed", 1, 1),
    }
    for fold, name in enumerate(["folds", "folds-fit2"]):
        assert lab.series(name, "x") == [(step, fold) for step in range(8)]
        assert [row["step"] for row in lab.history(name, "--key", "image")] == [3, 7]
    for name, run in shown.items():
        if not name.startswith("folds"):
            assert lab.series(name, "train/batch/x")[0] == (1, run["config"]["fold"])
    assert shown["search-fit2"]["failure"]["message"].endswith("ValueError: bad trial")
    assert [name for name, run in shown.items() if run["summary"].get("optuna/state") == "pruned"] == ["search-fit3"]

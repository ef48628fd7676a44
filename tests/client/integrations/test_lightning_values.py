"""What the Lightning logger stores, and in which run."""

import csv

from tests.client.integrations.test_lightning import main
from tests.support.lab import source_of


def steps(lab, run, key):
    return [row["step"] for row in lab.history(run, "--key", key)]


def test_ranks_are_reduced_as_sync_dist_would_and_calls_with_no_step_land_where_training_is(lab):
    source = main(source_of("lightning_values"))
    lab.python(source).wait()
    lab.wait()
    stock, stored = {}, {}
    for row in csv.DictReader((lab.work / "stock/metrics.csv").read_text().splitlines()):
        for key, value in row.items():
            if value and key.startswith("synced/"):
                stock.setdefault(key, {})[int(row["step"])] = float(value)
    for row in lab.history("r"):
        stored.setdefault(row["key"], {})[row["step"]] = row["value"]
    assert (len(stock), stock["synced/train/sum_epoch"][3], stock["synced/metric"][3]) == (40, 52, 52)
    for key, values in stock.items():
        assert stored[key] == stored[key.replace("synced", "plain") if "metric" not in key else key] == values, key
    assert [list(stored[key]) for key in ("image", "direct", "table")] == [[3, 7, 11]] * 3
    assert (stored["own/early"][0], stored["own/late"][0]) == (9, 1)
    assert list(stored["each"]) == [3, 4, 7, 8, 11, 12]


def test_one_logger_gives_each_fit_a_run_with_its_own_config_test_and_ending(lab, wandb):
    source = main("""
        import pickle
        logger = RanklogLogger(name="cv", config={"folds": 3})
        logger.experiment.define_metric("test", reduce="max")
        for fold in range(3):
            trainer, model = make_trainer(logger, strategy="ddp_fork"), Model(100.0 * fold, fail=fold == 2)
            trainer.fit(model)
            if fold == 1:
                trainer.test(model, verbose=False)
            logger.experiment.summary["fold"] = fold
            report(os.environ["WANDB_API_KEY"].encode() in pickle.dumps(logger))
    """)
    job = lab.python(source).wait(1)
    lab.wait()
    shown = [lab.show(name) for name in ("cv", "cv-fit2", "cv-fit3")]
    assert [(run["state"], run["world_size"], run["config"]["folds"]) for run in shown] == [
        ("finished", 2, 3),
        ("finished", 2, 3),
        ("failed", 2, 3),
    ]
    assert [(run["summary"].get("fold"), run["summary"].get("test")) for run in shown[:2]] == [(0, None), (1, 10)]
    assert (shown[2]["failure"]["rank"], len(wandb.runs), shown[0]["attempts"]) == (1, 3, 1)
    for fold, run in enumerate(shown):
        assert run["config"]["base"] == wandb.runs[run["id"]].config["base"] == 100 * fold
        assert wandb.runs[run["id"]].series("x")[:2] == [(0, 100 * fold + 1), (1, 100 * fold + 2)]
    assert [report and report[0] for report in job.reports] == ["cv", "cv", False, "cv-fit2", "cv-fit2", False]


def test_tuning_resuming_pruning_and_fabric_overwrite_nothing(lab):
    source = main(source_of("lightning_reductions"))
    job = lab.python(source).wait()
    lab.wait()
    assert {
        run["name"]: (run["state"], run["attempts"]) for run in lab.runs() if run["id"] not in ("counted", "stepped")
    } == {
        "tuned": ("finished", 1),
        "resumed": ("finished", 2),
        "given": ("finished", 2),
        "search": ("finished", 1),
        "search-fit2": ("finished", 1),
    }
    assert lab.series("tuned", "x") == [(step, step) for step in range(16)]
    assert steps(lab, "resumed", "x") == [0, 1, *range(16, 24)]
    assert "the run given goes on as a new attempt" in job.stderr
    assert [lab.show(name)["summary"].get("optuna/state") for name in ("search", "search-fit2")] == ["pruned", None]
    assert [lab.series(name, "x")[0] for name in ("search", "search-fit2")] == [(0, 0), (0, 100)]

    assert steps(lab, "counted", "loss") == list(range(24))
    assert steps(lab, "counted", "val") == steps(lab, "counted", "image") == [3, 7, 11, 15, 19, 23]
    assert steps(lab, "stepped", "val") == steps(lab, "stepped", "image") == [30, 70, 110]
    assert job.stderr.count("has gone back") == job.stderr.count("'loss' has gone back to its first step") == 1

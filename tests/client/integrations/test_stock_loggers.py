"""The frameworks' own loggers under interception, with both vendors down for the whole job."""

import textwrap

import pytest

from tests.support.lab import free_port, only, source_of


@pytest.fixture
def train(lab, wandb, comet):
    def run(source, *args, **options):
        wandb.fail["*"] = comet.faults[""] = "hang"  # a call that waited for a vendor would never return
        job = lab.intercepted(source, *args, RANKLOG_EXIT_WAIT=0, **options).wait()
        assert (wandb.runs, comet.experiments) == ({}, {})
        wandb.fail.clear()
        comet.faults.clear()
        lab.cli("sync")
        for shown in (lab.show(each["id"]) for each in lab.runs()):
            assert (shown["state"], shown["world_size"], len(shown["ranks"])) == ("finished", 2, 2)
            assert (shown["dropped"], shown["ignored"], shown["alerts"]) == ({}, {}, [])
        return job

    return run


LIGHTNING = source_of("stock_lightning")


@pytest.mark.parametrize(
    "strategy",
    ["ddp_spawn", pytest.param("ddp_fork", marks=pytest.mark.long), pytest.param("ddp", marks=pytest.mark.long)],
)
def test_lightning_gives_each_vendor_one_run_for_fit_and_test(lab, wandb, comet, train, strategy):
    main = """
    if __name__ == "__main__":
        loggers = [WandbLogger(project="p", name="early", log_model=True), CometLogger(project="p", name="early")]
        loggers[0].experiment.log({"before": 1})
        loggers[0].log_hyperparams({"touched": True})
        loggers[1].experiment.log_other("touched", "yes")
        model, fitter = Model(), trainer(sys.argv[1], loggers)
        fitter.fit(model, Data(2))
        fitter.test(model, Data(2), verbose=False)
        loggers[0].experiment.log({"after": 1})
    """
    train(LIGHTNING + textwrap.dedent(main), strategy)
    (id, run), experiment = only(list(wandb.runs.items())), only(comet.experiments)
    keys = [next(key for key in ("before", "train/step", "test/score", "after") if key in row) for row in run.received]
    assert keys == ["before", *["train/step"] * 4, "test/score", "after"]
    assert [row["_step"] for row in run.received] == list(range(7))
    assert [(row["trainer/global_step"], row["train/step"]) for row in run.received[1:5]] == [(n, n) for n in range(4)]
    assert (run.fields["displayName"], run.config["touched"], run.config["lr"]) == ("early", True, 0.1)
    model = only([each for each in wandb.artifacts if each["artifactTypeName"] == "model"])
    checkpoint = only(list(lab.work.glob("p*/**/*.ckpt")))
    assert (model["artifactCollectionName"], model["files"]["model.ckpt"]) == (f"model-{id}", checkpoint.read_bytes())
    assert id in str(checkpoint)

    assert experiment.series("train/step") == [(n, n) for n in range(4)]
    assert (experiment.others["Name"], experiment.others["touched"], experiment.params["lr"]) == ("early", "yes", 0.1)
    assert len(experiment.series("test/score")) == 1


def test_optuna_gives_a_run_for_each_trial_of_ddp(wandb, train):
    main = """
    import optuna

    def objective(trial):
        logger = WandbLogger(project="p", name=f"trial{trial.number}")
        logger.experiment.config.update({"trial": trial.number})
        trainer("ddp_fork", logger).test(Model(trial.suggest_float("lr", 0.25, 0.5, step=0.25)), Data(1), verbose=False)
        score = wandb.run.summary["test/score"]  # a rank has logged it, and this is the parent
        wandb.finish()
        return score

    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"lr": [0.25, 0.5]}))
    study.optimize(objective, 2)
    report([trial.value for trial in study.trials])
    """
    scores = only(train(LIGHTNING + textwrap.dedent(main)).reports)
    found = {run.fields["displayName"]: (run.config["trial"], run.summary["test/score"]) for run in wandb.runs.values()}
    assert (found, sorted(scores)) == ({f"trial{n}": (n, scores[n]) for n in range(2)}, [0.25, 0.5])


@pytest.mark.long
def test_catalyst_carries_both_loggers_into_its_ddp_engine(wandb, comet, train):
    train("""
        import torch
        from catalyst import dl

        if __name__ == "__main__":
            model = torch.nn.Linear(1, 1)
            data = torch.utils.data.TensorDataset(torch.ones(8, 1), torch.ones(8, 1))
            dl.SupervisedRunner().train(
                engine=dl.DistributedDataParallelEngine(
                    port=int(sys.argv[1]), num_node_workers=2, process_group_kwargs={"backend": "gloo"}, cpu=True),
                model=model, criterion=torch.nn.MSELoss(), optimizer=torch.optim.SGD(model.parameters(), 0.1),
                loaders={"train": torch.utils.data.DataLoader(data, 2)}, num_epochs=3, hparams={"lr": 0.1},
                loggers={"wandb": dl.WandbLogger("p", "catalyst"), "comet": dl.CometLogger(project_name="p")},
            )
    """, free_port())  # fmt: skip
    run, experiment = only(wandb.runs), only(comet.experiments)
    losses = run.series("loss_epoch/train")
    assert ([step for step, _ in losses], run.config["lr"], experiment.params["lr"]) == ([1, 2, 3], 0.1, 0.1)
    assert [value for _, value in experiment.series("train_loader_loss")] == [value for _, value in losses]


@pytest.mark.long
def test_accelerate_and_transformers_give_a_run_for_each_training_and_trial(wandb, train):
    source = source_of("stock_trainer")
    train(source, ranks=2)
    runs = {run.fields["displayName"]: run for run in wandb.runs.values()}
    assert (sorted(runs), len(wandb.runs)) == (["accelerate", "plain", "trial0", "trial1"], 4)
    assert runs.pop("accelerate").series("loss") == [(0, 0), (2, 0.5), (4, 1)]
    for run in runs.values():
        assert [row["train/global_step"] for row in run.received if "train/loss" in row] == [1, 2, 3]
        assert (run.fields["project"], run.summary["train_runtime"] > 0) == ("huggingface", True)
    assert len({run.config["learning_rate"] for run in runs.values()}) == 3

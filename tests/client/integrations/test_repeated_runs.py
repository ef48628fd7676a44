"""One accelerate tracker or Catalyst logger, used for one training after another."""


def test_each_training_is_a_run_with_its_own_config_and_ending(lab):
    source = """
        import socket, optuna, torch
        from accelerate import Accelerator
        from catalyst import dl
        from ranklog.integrations.accelerate import RanklogTracker
        from ranklog.integrations.catalyst import RanklogLogger

        class Runner(dl.Runner):
            def handle_batch(self, batch):
                self.batch_metrics["x"] = self.hparams["fold"]
                if self.batch_step > 1 and (error := self.hparams.get("error")):
                    raise {"pruned": optuna.TrialPruned, "failed": ValueError}[error]("bad trial")

        def train(logger, engine, **hparams):
            loaders = {"train": torch.utils.data.DataLoader([[1.0]] * 2)}
            model = torch.nn.Linear(1, 1)
            Runner().train(model=model, loaders=loaders, engine=engine, loggers={"r": logger}, hparams=hparams)

        if __name__ == "__main__":
            accelerator = Accelerator(log_with=RanklogTracker(name="folds"), cpu=True)
            for fold in range(2):
                accelerator.init_trackers("p", config={"fold": fold})
                for step in range(8):
                    accelerator.log({"x": fold})
                    if step % 4 == 3:
                        accelerator.get_tracker("ranklog").log_images({"image": [torch.zeros(2, 2)]})
                accelerator.end_training()

            logger = RanklogLogger(name="search", log_batch_metrics=True)
            errors = [None, "failed", "pruned", None]
            objective = lambda trial: train(logger, dl.CPUEngine(), fold=trial.number, error=errors[trial.number]) or 0
            optuna.create_study().optimize(objective, n_trials=4, catch=[ValueError])
            logger.logger.finish()

            logger = RanklogLogger(name="ddp", log_batch_metrics=True)
            for fold in range(2):
                with socket.create_server(("127.0.0.1", 0)) as probe:
                    port = probe.getsockname()[1]
                options = dict(num_node_workers=1, process_group_kwargs={"backend": "gloo"}, cpu=True)
                train(logger, dl.DistributedDataParallelEngine(port=port, **options), fold=fold, error=errors[fold])
    """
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

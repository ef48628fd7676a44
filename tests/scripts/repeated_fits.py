import socket
import optuna
import torch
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

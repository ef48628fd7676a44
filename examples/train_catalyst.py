"""python examples/train_catalyst.py"""

import socket

import torch
from catalyst import dl
from sklearn.datasets import load_digits

from ranklog.integrations.catalyst import RanklogLogger


class Runner(dl.SupervisedRunner):
    def on_epoch_end(self, runner):
        if self.engine.is_main_process:
            self.loggers["ranklog"].logger.config["epochs_done"] = self.epoch_step
        super().on_epoch_end(runner)


if __name__ == "__main__":
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images.float() / 16, labels), batch_size=32)
    model = torch.nn.Linear(64, 10)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Runner().train(
        model=model,
        criterion=torch.nn.CrossEntropyLoss(),
        optimizer=torch.optim.Adam(model.parameters(), 0.01),
        loaders={"train": data},
        engine=dl.DistributedDataParallelEngine(
            port=port, num_node_workers=2, process_group_kwargs={"backend": "gloo"}, cpu=True
        ),
        loggers={"ranklog": RanklogLogger(project="digits", log_batch_metrics=True)},
        hparams={"lr": 0.01},
        num_epochs=3,
    )

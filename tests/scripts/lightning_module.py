import importlib
import threading
import torch

L = importlib.import_module(os.environ.get("PACKAGE", "lightning.pytorch"))
from ranklog.integrations.lightning import RanklogLogger, SpawnStrategy, StopCallback


class Model(L.LightningModule):
    def __init__(self, base: float = 0.0, fail: bool = False):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.log("x", self.hparams.base + self.global_step + 2.0 * self.global_rank)
        if self.hparams.fail and (self.global_rank, self.global_step) == (self.trainer.world_size - 1, 2):
            raise ValueError("bad batch")
        return self.net(batch).sum()

    def test_step(self, batch):
        self.log("test", 10.0 * self.global_rank)

    def on_fit_end(self):
        report([self.logger.name, self.logger.version, self.trainer.checkpoint_callback.dirpath, self.global_step])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(8, 1))

    test_dataloader = train_dataloader


def make_trainer(logger, **more):
    quiet = dict(enable_progress_bar=False, enable_model_summary=False, log_every_n_steps=1)
    return L.Trainer(logger=logger, **dict(accelerator="cpu", devices=2, max_epochs=1) | quiet | more)

import lightning as L
import torch
import wandb
from lightning.pytorch.loggers import CometLogger, WandbLogger


class Model(L.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        self.log("train/step", float(self.global_step))
        return self.layer(batch).sum()

    def test_step(self, batch, _):
        self.log("test/score", self.hparams.lr)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


class Data(L.LightningDataModule):
    def __init__(self, scale):
        super().__init__()
        self.collate = lambda items: scale * torch.stack(items)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(8, 1), collate_fn=self.collate)

    test_dataloader = train_dataloader


def trainer(strategy, loggers):
    return L.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        max_epochs=1,
        logger=loggers,
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )

"""python examples/train_lightning.py [ddp|ddp_spawn|ddp_fork]"""

import sys

import lightning
import torch
from sklearn.datasets import load_digits

from ranklog.integrations.lightning import RanklogLogger


class Classifier(lightning.LightningModule):
    def __init__(self, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Linear(64, 10)

    def training_step(self, batch):
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.net(images), labels)
        self.log("train/loss", loss)  # no sync_dist: the sidecar takes the mean
        return loss

    def on_train_batch_start(self, batch, index):
        if self.global_step == 0:  # each rank shows a sample of its own
            self.logger.log_image("sample", [batch[0][0].view(8, 8)], step=0, caption=[str(batch[1][0].item())])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images.float() / 16, labels), batch_size=32)
    trainer = lightning.Trainer(
        logger=RanklogLogger(project="digits"),
        strategy=sys.argv[1] if sys.argv[1:] else "ddp",
        accelerator="cpu",
        devices=2,
        max_epochs=3,
        log_every_n_steps=1,
    )
    trainer.fit(Classifier(), data)

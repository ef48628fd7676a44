import torchmetrics
from lightning.pytorch.loggers import CSVLogger


class Reducing(Model):
    def __init__(self):
        super().__init__()
        self.total = torchmetrics.SumMetric()

    def log_all(self, stage, value):
        for kind, sync in (("plain", False), ("synced", True)):
            options = dict(sync_dist=sync, batch_size=1 + 2 * self.global_rank)
            for how in ("sum", "max", torch.min, "mean"):
                name = f"{kind}/{stage}/{getattr(how, '__name__', how)}"
                self.log(name, value, reduce_fx=how, on_step=True, on_epoch=True, **options)
                self.log(name + "/alone", value, reduce_fx=how, **options)
            self.log(f"{kind}/{stage}/zero", value, reduce_fx="sum", rank_zero_only=True, **options)

    def training_step(self, batch):
        value = 1.0 + self.global_step + 8 * self.global_rank
        self.log_all("train", value)
        self.log_dict(dict.fromkeys(["own/early", "own/late"], value), reduce_fx="sum")
        self.total.update(value)
        self.log("synced/metric", self.total, reduce_fx="sum", on_step=False, on_epoch=True)
        return super().training_step(batch)

    def validation_step(self, batch, index, dataloader_idx):
        self.log_all("val", 1.0 + index + 4 * self.global_rank + 100 * dataloader_idx)
        if dataloader_idx == 0:
            self.logger.log_text("each", text=str(index))

    def val_dataloader(self):
        return [torch.utils.data.DataLoader(torch.ones(4, 1))] * 2

    def on_validation_epoch_end(self):
        self.logger.log_image("image", [torch.zeros(2, 2)])
        self.logger.log_metrics({"direct": 1.0})

    def on_train_epoch_end(self):
        self.logger.log_table("table", columns=["a"], data=[[1]])


loggers = [RanklogLogger(id="r"), CSVLogger("stock", "", "")]
options = dict(strategy="ddp_fork", max_epochs=3, num_sanity_val_steps=0, enable_autolog_hparams=False)
loggers[0].experiment.define_metric("own/e*", reduce="max")
make_trainer(loggers, **options).fit(Reducing())
loggers[0].experiment.define_metric("own/late", reduce="min")

"""As `mistaken_job.py`, under Lightning, transformers and accelerate."""

import json
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

import ranklog


def samples(count=190):
    return [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(count, 10)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 16), nn.BatchNorm1d(16), nn.Linear(16, 1))

    def forward(self, x, labels):
        return {"loss": (self.layers(x) - labels).square().mean()}


def lightning(variant):
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def validation_step(self, batch):
            self.net(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

        def on_before_optimizer_step(self, optimizer):
            if variant == "OneClips" and self.global_rank == 1:
                nn.utils.clip_grad_norm_(self.parameters(), 0.01)
            if variant == "OneChangesItsRate" and self.global_rank == 0 and self.global_step == 5:
                optimizer.param_groups[0]["lr"] /= 10

    trainer = pl.Trainer(
        accelerator="cpu",
        devices=dist.get_world_size(),
        strategy="ddp",
        max_epochs=3,
        accumulate_grad_batches=2 if variant == "Accumulation" else 1,
        use_distributed_sampler=variant != "NoSampler",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Module(), DataLoader(samples(), 8, shuffle=True), DataLoader(samples(40), 8))


def transformers(variant):
    import transformers as hf

    class Trainer(hf.Trainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, 8) if variant == "NoSampler" else super().get_train_dataloader()

        def compute_loss(self, model, inputs, **options):
            return super().compute_loss(model.module if variant == "Bypass" else model, inputs, **options)

    class Clipping(hf.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **rest):
            if variant == "OneClips" and state.is_world_process_zero:
                nn.utils.clip_grad_value_(model.parameters(), 0.001)

    arguments = hf.TrainingArguments(
        "trained",
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=3,
        learning_rate=0.01,
        gradient_accumulation_steps=2 if variant == "Accumulation" else 1,
        eval_strategy="no" if variant == "Bypass" else "epoch",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    Trainer(Net(), arguments, train_dataset=samples(), eval_dataset=samples(40), callbacks=[Clipping()]).train()


def accelerate(variant):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2 if variant == "Accumulation" else 1)
    net, loader, validation = Net(), DataLoader(samples(), 8, shuffle=True), DataLoader(samples(40), 8)
    model, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.01))
    loader = loader if variant == "NoSampler" else accelerator.prepare(loader)
    for _ in range(3):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward((net if variant == "Bypass" else model)(**batch)["loss"])
                if variant == "OneClips" and accelerator.is_main_process:
                    accelerator.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
                optimizer.zero_grad()
        with torch.no_grad():
            for batch in validation:
                model(**batch)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name, seed in json.loads(os.environ["PLAN"]):
        framework, _, variant = name.partition(".")
        with ranklog.init(id=f"{name}-{seed}", backends=[]):
            torch.manual_seed(seed)
            globals()[framework](variant)
    dist.barrier()

"""The training script of `ranklog demo`. Note what it lacks: a rank guard, and an all_reduce for logging."""

import itertools
import json
import sys
from typing import Any

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import ranklog


def main(epochs: int, backends: Any = None, sweep: bool = False) -> None:
    dist.init_process_group("gloo")
    usual = {"epochs": epochs, "batch_size": 32, "optimizer": "Adam", "lr": 0.01, "width": 64}
    if sweep:
        for optimizer, lr, width in itertools.product(("Adam", "SGD"), (0.001, 0.01, 0.1), (16, 128)):
            config = usual | {"optimizer": optimizer, "lr": lr, "width": width}
            name = f"{optimizer.lower()}-{lr}-{width}"
            train(
                ranklog.init("digits", name=name, config=config, tags=["demo"], group="sweep", backends=backends),
                is_trial=True,
            )
    else:
        train(ranklog.init("digits", config=usual, tags=["demo"], backends=backends), is_trial=False)
    dist.barrier()
    dist.destroy_process_group()


def train(run: ranklog.Run, *, is_trial: bool) -> None:
    run.define_metric("train/images", reduce="sum")
    run.define_metric("val/accuracy", per_rank=True)

    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images.astype("float32") / 16, labels, test_size=0.2, random_state=0, stratify=labels)
    train_x, val_x, train_y, val_y = map(torch.from_numpy, parts)
    val_x = val_x[run.rank :: run.world_size]
    val_y = val_y[run.rank :: run.world_size]
    examples = TensorDataset(train_x, train_y)
    sampler: DistributedSampler[int] = DistributedSampler(examples)
    loader = DataLoader(examples, batch_size=run.config["batch_size"], sampler=sampler)

    torch.manual_seed(0)
    width = run.config["width"]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10)))
    optimizer = getattr(torch.optim, run.config["optimizer"])(model.parameters(), lr=run.config["lr"])

    step = 0
    for epoch in range(run.config["epochs"]):
        sampler.set_epoch(epoch)
        batches = iter(loader)
        for _ in range(len(loader)):
            with run.timer("data"):
                x, y = next(batches)
            scores = model(x)
            loss = nn.functional.cross_entropy(scores, y)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            step += 1
            extra = {"accuracy": _accuracy(scores, y)} if is_trial else {"images": len(x)}
            run.log({"train": {"loss": loss, **extra}}, step=step, weight=len(x))
        with torch.no_grad():
            scores = model.module(val_x)
        accuracy = _accuracy(scores, val_y)
        loss = nn.functional.cross_entropy(scores, val_y)
        run.log({"val": {"accuracy": accuracy, "loss": loss}}, step=step, weight=len(val_y))
    run.finish()


def _accuracy(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return (scores.argmax(dim=1) == labels).float().mean()


if __name__ == "__main__":
    main(*map(json.loads, sys.argv[1:]))

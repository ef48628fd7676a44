"""The training script of `ranklog demo`. Note what it lacks: a rank guard, and an all_reduce for logging."""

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


def main(epochs: int, backends: Any = None) -> None:
    dist.init_process_group("gloo")
    run = ranklog.init(
        "digits", config={"epochs": epochs, "batch_size": 32, "lr": 0.01}, tags=["demo"], backends=backends
    )
    run.define_metric("train/images", reduce="sum")
    run.define_metric("val/accuracy", per_rank=True)

    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images.astype("float32") / 16, labels, test_size=0.2, random_state=0, stratify=labels)
    train_x, val_x, train_y, val_y = map(torch.from_numpy, parts)
    val_x, val_y = val_x[run.rank :: run.world_size], val_y[run.rank :: run.world_size]
    train = TensorDataset(train_x, train_y)
    sampler: DistributedSampler[int] = DistributedSampler(train)
    loader = DataLoader(train, batch_size=run.config["batch_size"], sampler=sampler)

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)))
    optimizer = torch.optim.Adam(model.parameters(), lr=run.config["lr"])

    step = 0
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        batches = iter(loader)
        for _ in range(len(loader)):
            with run.timer("data"):
                x, y = next(batches)
            loss = nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            step += 1
            run.log({"train": {"loss": loss, "images": len(x)}}, step=step, weight=len(x))
        with torch.no_grad():
            accuracy = (model.module(val_x).argmax(dim=1) == val_y).float().mean()
        run.log({"val/accuracy": accuracy}, step=step, weight=len(val_y))

    run.finish()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(json.loads, sys.argv[1:]))

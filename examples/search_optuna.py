"""python examples/search_optuna.py"""

import tempfile

import optuna
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

import ranklog
from ranklog.integrations.optuna import should_stop, trial_run


def train(rank, run, lr, store):
    dist.init_process_group("gloo", f"file://{store}/group", rank=rank, world_size=2)
    images, labels = (torch.tensor(array[rank::2]) for array in load_digits(return_X_y=True))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for step in range(300):
        loss = torch.nn.functional.cross_entropy(model(images.float() / 16), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"train/loss": loss}, step=step, weight=len(labels))
        if should_stop(run):  # equal on both ranks, so neither is left waiting in a collective
            break
    dist.destroy_process_group()


def objective(trial):
    lr = trial.suggest_float("lr", 1e-5, 1e-1, log=True)
    with trial_run(trial, "train/loss", project="digits") as run, tempfile.TemporaryDirectory() as store:
        ranklog.spawn(train, (run, lr, store), nprocs=2)
    return run.latest()["train/loss"]


if __name__ == "__main__":
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=10))
    study.enqueue_trial({"lr": 0.01})
    study.enqueue_trial({"lr": 1e-5})
    study.optimize(objective, n_trials=2)
    print(study.best_params)

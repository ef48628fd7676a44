"""Runs a small sweep, picks its best run, and loads that run's checkpoint.  python pick_best.py"""

import tempfile
import uuid

import torch

import ranklog

torch.manual_seed(0)
inputs = torch.randn(256, 4)
targets = inputs @ torch.randn(4, 1)
sweep = uuid.uuid4().hex[:8]

for lr in (0.001, 0.01, 0.1):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr)
    with ranklog.init("line", group=sweep, config={"lr": lr}) as run, tempfile.TemporaryDirectory() as folder:
        for step in range(50):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
            run.log({"loss": loss}, step=step)
        torch.save(model.state_dict(), f"{folder}/model.pt")
        run.log_artifact(f"{folder}/model.pt", "model", "model")

# From here on no run is open, so this could be a notebook on another day.
runs = ranklog.runs("line", group=sweep, state="finished")
print(runs.to_pandas()[["name", "config.lr", "summary.loss"]])
best = min(runs, key=lambda run: run.summary["loss"])
print(best.history(["loss"]).to_pandas().tail(3))

model = torch.nn.Linear(4, 1)
model.load_state_dict(torch.load(best.download("model", to="checkpoint")))
print(
    f"lr {best.config['lr']} won; its checkpoint's loss is {torch.nn.functional.mse_loss(model(inputs), targets):.4f}"
)

"""A plain W&B script under DDP. Alone it makes a run for each rank, and intercepted it makes one.

torchrun --nproc-per-node 2 train.py
ranklog run --intercept -- torchrun --nproc-per-node 2 train.py
"""

import torch
import torch.distributed as dist
import wandb

dist.init_process_group("gloo")
wandb.init(project="line", name="baseline", config={"lr": 0.1})

torch.manual_seed(dist.get_rank())  # each rank has data of its own
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for _ in range(20):
    inputs = torch.randn(32, 4)
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= wandb.config.lr * parameter.grad
    wandb.log({"loss": loss})

wandb.finish()
dist.destroy_process_group()

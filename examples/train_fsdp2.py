"""torchrun --nproc-per-node 2 examples/train_fsdp2.py"""

import torch
from sklearn.datasets import load_digits
from torch.distributed.fsdp import fully_shard

import ranklog

run = ranklog.init(project="digits", config={"lr": 0.01})
mesh = torch.distributed.init_device_mesh("cpu", (run.world_size,))

torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
fully_shard(model, mesh=mesh)
optimizer = torch.optim.Adam(model.parameters(), 0.01)

for step in range(80):
    batch = torch.randint(len(images), (run.world_size, 32))[run.rank]
    loss = torch.nn.functional.cross_entropy(model(images[batch].float() / 16), labels[batch])
    optimizer.zero_grad()
    loss.backward()
    grad_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    # Both norms are DTensors, and each rank holds only a part of the second. Log them as they are, on every rank.
    norms = {"grad_norm": grad_norm, "weight_norm": model[0].weight.norm()}
    run.log({"train/loss": loss, **norms}, step=step)

torch.distributed.destroy_process_group()

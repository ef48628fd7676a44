"""python examples/train_fabric.py"""

import torch
from lightning.fabric import Fabric
from sklearn.datasets import load_digits

from ranklog.integrations.lightning import RanklogLogger

fabric = Fabric(loggers=RanklogLogger(project="digits", config={"lr": 0.01}), accelerator="cpu", devices=2)
fabric.launch()

images, labels = map(torch.tensor, load_digits(return_X_y=True))
data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images.float() / 16, labels), batch_size=32)
model = torch.nn.Linear(64, 10)
model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), 0.01))
data = fabric.setup_dataloaders(data)

for _ in range(3):
    for x, y in data:
        loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        fabric.backward(loss)
        optimizer.step()
        fabric.log("train/loss", loss)

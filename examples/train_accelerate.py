"""torchrun --nproc-per-node 2 examples/train_accelerate.py"""

import torch
from accelerate import Accelerator
from sklearn.datasets import load_digits

from ranklog.integrations.accelerate import RanklogTracker

accelerator = Accelerator(log_with=RanklogTracker(project="digits"), cpu=True)
accelerator.init_trackers("digits", config={"lr": 0.01})

images, labels = map(torch.tensor, load_digits(return_X_y=True))
data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images.float() / 16, labels), batch_size=32)
model = torch.nn.Linear(64, 10)
model, optimizer, data = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 0.01), data)

for _ in range(3):
    for x, y in data:
        loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        accelerator.log({"train/loss": loss})
accelerator.end_training()

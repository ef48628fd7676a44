"""torchrun --nproc-per-node 2 examples/train_transformers.py"""

import torch
from sklearn.datasets import load_digits
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments

from ranklog.integrations.transformers import RanklogCallback

images, labels = load_digits(return_X_y=True)
data = [
    {"pixel_values": torch.tensor(image).float().view(1, 8, 8) / 16, "labels": int(label)}
    for image, label in zip(images, labels, strict=True)
]
config = ResNetConfig(num_channels=1, embedding_size=16, hidden_sizes=[32], depths=[1], num_labels=10)
arguments = TrainingArguments(
    "checkpoints",
    learning_rate=0.01,
    per_device_train_batch_size=32,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    use_cpu=True,
)
trainer = Trainer(
    ResNetForImageClassification(config),
    arguments,
    train_dataset=data[200:],
    eval_dataset=data[:200],
    callbacks=[RanklogCallback(project="digits")],
)
trainer.train()
trainer.evaluate()
trainer.accelerator.end_training()

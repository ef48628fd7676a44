import accelerate
import torch
import transformers
import wandb  # noqa: F401

accelerator = accelerate.Accelerator(cpu=True, log_with="wandb")
accelerator.init_trackers("p", {"lr": 0.1}, {"wandb": {"name": "accelerate"}})
for step in range(3):
    accelerator.wait_for_everyone()
    accelerator.log({"loss": step / 2}, step=2 * step)
accelerator.get_tracker("wandb").finish() if accelerator.is_main_process else None


class Model(torch.nn.Linear):
    def forward(self, inputs, labels):
        return {"loss": ((super().forward(inputs) - labels) ** 2).mean()}


data = [{"inputs": torch.ones(1), "labels": torch.ones(1)}] * 8
arguments = transformers.TrainingArguments(
    "out",
    use_cpu=True,
    ddp_backend="gloo",
    report_to="wandb",
    run_name="plain",
    max_steps=3,
    logging_steps=1,
    per_device_train_batch_size=2,
    save_strategy="no",
    disable_tqdm=True,
)
trainer = transformers.Trainer(args=arguments, model_init=lambda: Model(1, 1), train_dataset=data, eval_dataset=data)
trainer.train()
trainer.hyperparameter_search(
    lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1)},
    n_trials=2,
    backend="optuna",
    hp_name=lambda trial: f"trial{trial.number}",
)
accelerator.wait_for_everyone()

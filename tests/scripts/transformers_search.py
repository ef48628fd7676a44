import optuna
import torch
import transformers
from ranklog.integrations.transformers import RanklogCallback


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.calls = 0

    def forward(self, x, labels):
        self.calls += 1
        if (trainer.args.learning_rate, self.calls) == (0.4, 2):
            raise ValueError("bad trial")
        if (trainer.args.learning_rate, trainer.args.auto_find_batch_size, self.calls) == (0.5, True, 2):
            raise RuntimeError("CUDA out of memory.")
        return {"loss": super().forward(x).sum()}


def make_trainer(callback, **more):
    global trainer
    options = dict(max_steps=4, logging_steps=1, save_steps=2, use_cpu=True, disable_tqdm=True, report_to="none")
    data = [{"x": [1.0], "labels": [1]}] * 8
    arguments = transformers.TrainingArguments("out", **options | more)
    trainer = transformers.Trainer(
        None, arguments, train_dataset=data, eval_dataset=data, model_init=Model, callbacks=[callback]
    )
    return trainer


def search(rates, **more):
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", *[rates[trial.number]] * 2)},
        n_trials=len(rates),
        backend="optuna",
        catch=[ValueError],
        **more,
    )

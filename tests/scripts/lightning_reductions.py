import optuna
from lightning.fabric import Fabric
from lightning.pytorch.tuner import Tuner


def fit(logger, model, checkpoint=None, **more):
    trainer = make_trainer(logger, devices=1, **more)
    try:
        trainer.fit(model, ckpt_path=checkpoint)
    except (ValueError, optuna.TrialPruned):
        pass
    return trainer


model, trainer = Model(), make_trainer(RanklogLogger(name="tuned"), devices=1)
Tuner(trainer).lr_find(model, num_training=5, update_attr=False)
trainer.fit(model)
trainer.fit_loop.max_epochs = 2
trainer.fit(model)
trainer.save_checkpoint("tuned.ckpt")

logger = RanklogLogger(name="resumed")
fit(logger, Model(fail=True))
fit(logger, Model(), "tuned.ckpt", max_epochs=3)

run = ranklog.init(name="given")
for base in (0.0, 100.0):
    fit(RanklogLogger(run=run), Model(base))


class Pruned(Model):
    def on_train_epoch_end(self):
        raise optuna.TrialPruned


logger = RanklogLogger(name="search")
fit(logger, Pruned())
fit(logger, Model(100.0))

for name in ("counted", "counted", "stepped"):  # the second resumes the first
    fabric = Fabric(loggers=RanklogLogger(id=name), accelerator="cpu")
    for step in range(12):
        fabric.log("loss", 1.0, step=10 * step if name == "stepped" else None)
        if step % 4 == 3:
            fabric.log_dict({"val": 1.0})
            fabric.logger.log_image("image", [torch.zeros(2, 2)])
    if name == "stepped":
        fabric.log("loss", 2.0, step=0)
    fabric.logger.experiment.finish()

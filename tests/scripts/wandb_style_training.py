import numpy as np
import ranklog as wandb

wandb.login()
wandb.init(project="p", name="warm-up", backends=[])
run = wandb.init(project="p", id="r", config={"lr": 0.1}, resume="allow", reinit=True, dir="logs", save_code=True)
wandb.config.epochs = 2
wandb.config.update({"lr": 0.2}, allow_val_change=True)
wandb.define_metric("loss", summary="min")
wandb.define_metric("val/*", step_metric="epoch")
wandb.watch(object(), log="all")
for epoch in range(wandb.config.epochs):
    wandb.log({"loss": 9.0}, commit=False)
    wandb.log({"loss": wandb.config["lr"] + epoch}, commit=False)
    wandb.log({"epoch": epoch, "val/image": wandb.Image(np.zeros((4, 4, 3)), caption="black")})
wandb.run.summary["best"] = wandb.summary["epoch"]
wandb.finish(quiet=True)
for mistake in (lambda: wandb.init(projekt="p"), lambda: wandb.agent):
    try:
        mistake()
    except Exception as error:
        report(str(error))
report([wandb.run, ranklog.attach("warm-up").name])
os._exit(0)

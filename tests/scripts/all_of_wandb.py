import argparse
import datetime
import pathlib
import psutil
import numpy as np
import wandb

wandb.login()
wandb.setup()
config = argparse.Namespace(lr=0.1, layers=[2, 3], optimizer={"name": "adam"})
run = wandb.init(
    project="p",
    entity="team",
    id=sys.argv[1],
    name="first",
    config=config,
    tags=["a"],
    group="g",
    job_type="train",
    settings=wandb.Settings(x_disable_stats=True, run_notes="from settings"),
)
assert isinstance(run, wandb.sdk.wandb_run.Run) and run is wandb.run is wandb.init()
wandb.config.epochs = 3
run.config.update({"lr": 0.2, "optimizer": {"eps": 1e-8}}, allow_val_change=True)
wandb.define_metric("epoch")
wandb.define_metric("val/*", step_metric="epoch", summary="min,max")
run.define_metric("noise", summary="none", hidden=True)
steps = []
for epoch in range(wandb.config.epochs):
    for batch in range(2):
        wandb.log({"lr": np.float32(0.5)}, commit=False)
        wandb.log({"loss": 1 / (1 + epoch + batch), "noise": batch, "global_step": 7 * epoch, "grad": {"norm": 2}})
    wandb.log({"epoch": epoch})
    wandb.log({"val/acc": [0.3, 0.9, 0.5][epoch], "note": "text", "odd": float("nan")})
    steps.append(run.step)
wandb.log({"jump": 1}, step=100)
wandb.log({"same row": 2}, step=100)
wandb.log({"too early": 3}, step=50)
table = wandb.Table(columns=["x", "y"], data=[[1, 2], [2, 5]])
wandb.log(
    {"image": wandb.Image(np.zeros((4, 6, 3), "uint8"), caption="black"), "curve": wandb.plot.line(table, "x", "y")}
)
wandb.log({"spread": wandb.Histogram([1, 2, 2], num_bins=2), "page": wandb.Html("<b>hi</b>")})
mask = {"truth": {"mask_data": np.ones((4, 6), "uint8"), "class_labels": {1: "cat"}}}
wandb.log({"masked": wandb.Image(np.zeros((4, 6, 3), "uint8"), masks=mask), "cloud": wandb.Object3D(np.eye(3))})
wandb.log({"yes": True, "none": None, "list": [1, 2], "huge": 2**70, "deep": {"er": {"a.b": 1}}})
run.summary["best"] = run.summary["loss"]
for changing in (1, {"inner": 2}, 3):
    wandb.log({"changing": changing})
for key in ("odd key", "odd key", np.str_("odd key")):
    wandb.log({key: 0.5})
run.summary["gone"] = 1
del run.summary["gone"]
run.name, run.tags = "renamed", (*run.tags, "b")

pathlib.Path("out").mkdir(exist_ok=True)
pathlib.Path("out/log.txt").write_text("early")
wandb.save("out/*.txt")
pathlib.Path("out/log.txt").write_text("late")
pathlib.Path(run.dir, "model.bin").write_text("weights")
wandb.save("model.bin")
pathlib.Path(run.dir, "unsaved.bin").write_text("private")
elsewhere = wandb.Artifact("elsewhere", "dataset")
elsewhere.add_reference("tape://shelf/data", name="data")
run.log_artifact(elsewhere)
artifact = wandb.Artifact("data", "dataset", description="about", metadata={"rows": 2})
artifact.add_file("out/log.txt", "inner/log.txt")
artifact.ttl = datetime.timedelta(days=3)
with artifact.new_file("made.txt") as file:
    file.write("made")
run.log_artifact(artifact, aliases=["best"])
wandb.log_model("out/log.txt", "net")
run.log_code("out", "code", include_fn=lambda path: path.endswith(".txt"))
wandb.alert("Look", "at this", level=wandb.AlertLevel.WARN)
facts = [steps, run.step, run.resumed, run.project, run.entity, run.group, run.url.rpartition("/")[0]]
facts.append(dict(run.config))
services = [child.name() for child in psutil.Process().children(recursive=True)]
wandb.finish()
report([facts, wandb.run, services])

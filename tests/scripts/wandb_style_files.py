import pathlib
import pickle
import numpy as np
import torch
import wandb as sdk
import ranklog as wandb
from tensorboardX import SummaryWriter

key = os.environ.pop("WANDB_API_KEY")
wandb.login(key=key)
run = wandb.init(settings=wandb.Settings(project="p", run_id="r"), sync_tensorboard=True)
wandb.define_metric("loss", summary="min,max")
model = torch.nn.Linear(2, 1)
wandb.watch(model, log="all", log_freq=2)
for step in range(4):
    model(torch.ones(2)).sum().backward()
    wandb.log({"loss": step / 2})
pickle.loads(pickle.dumps(model))(torch.ones(2))
table = wandb.Table(columns=["x", "y"], data=[[1, 2]])
wandb.log({"curve": wandb.plot.line(table, "x", "y"), "image": sdk.Image(np.zeros((2, 2, 3), "uint8"))})
with SummaryWriter("events") as writer:
    writer.add_scalar("board", 1.5, 3)
pathlib.Path("notes.txt").write_text("saved")
wandb.save("*.txt")
pathlib.Path(run.dir, "model.bin").write_text("weights")
wandb.save("model.bin")
artifact = wandb.Artifact("data", "dataset")
artifact.add_file("notes.txt")
wandb.log_artifact(artifact).wait()
wandb.log_model("notes.txt", "net")
wandb.log_code(name="code")
wandb.alert("Look", "at this", wandb.AlertLevel.ERROR)
wandb.mark_preempting()
run.tags, run.notes = ["late"], "added"
while not run.url:
    time.sleep(0.1)
report([run.step, run.url.endswith("/p/runs/r")])

"""One DDP job, as the journal, a real MLflow server, a real TensorBoard and pandas show it."""

import contextlib
import struct
import sys

import httpx

from tests.support.lab import eventually, free_port, only

JOB = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    run = ranklog.init(id="r", config={"lr": 0.1}, backends=["mlflow", "tensorboard"])
    torch.manual_seed(run.rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for step in range(50):
        inputs = torch.randn(16, 4)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        run.log({"loss": loss}, step=step)
        losses.append(loss.item())
    json.dump(losses, open(f"losses{run.rank}", "w"))
    dist.destroy_process_group()
"""


def test_each_shows_the_mean_of_the_ranks_losses(lab, mlflow, tensorboard):
    lab.torchrun(JOB, 2).wait()
    lab.wait()
    port = free_port()
    lab.start(
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir",
        tensorboard.root,
        "--port",
        port,
        "--host",
        "127.0.0.1",
        "--load_fast=false",
    )
    means = list(
        enumerate((one + other) / 2 for one, other in zip(lab.load("losses0"), lab.load("losses1"), strict=True))
    )
    assert lab.series("r", "loss") == mlflow.series("loss") == means
    table = only(lab.python("report(ranklog.runs()[0].history('loss').to_pandas().to_numpy().tolist())").wait().reports)
    assert list(map(tuple, table)) == means

    def drawn():
        with contextlib.suppress(httpx.HTTPError):
            name = str(tensorboard.directory.relative_to(tensorboard.root))
            url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars"
            points = httpx.get(url, params={"run": name, "tag": "loss"}, trust_env=False).raise_for_status().json()
            return len(points) >= len(means) and [(step, value) for _, step, value in points]

    assert eventually(drawn) == [(step, struct.unpack("f", struct.pack("f", mean))[0]) for step, mean in means]

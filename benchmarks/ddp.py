"""What logging ten scalars on every step does to the step time of a real DDP loop."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator

from .report import Line
from .trackers import OPEN, rig

ROUNDS = 5
NOTHING, OURS = "no logging", "ranklog, every rank"
WAYS = {
    NOTHING: "def log(data, step): pass",
    OURS: 'log = ranklog.init("bench", backends=[]).log',
    f"{OURS}, exporting to wandb": 'log = ranklog.init("bench", backends=["wandb"]).log',
    "wandb shared mode, every rank": """
import wandb
settings = wandb.Settings(mode="shared", x_primary=rank == 0, x_label=f"rank{rank}", x_disable_stats=True)
log = wandb.init(project="bench", id="shared", settings=settings).log
""",
    "`all_reduce`, then wandb on rank 0": f"""
if rank == 0:
    exec({OPEN["wandb"]!r})
    send = log
def log(data, step):
    values = torch.stack(list(data.values())) / 2
    dist.all_reduce(values)
    if rank == 0:
        send(dict(zip(data, values.tolist())), step=step)
""",
}
SET_UP = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
"""
LOOP = """
from torch import nn
layers = nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
x, keys = torch.randn(512, 256), [f"metric_{n}" for n in range(10)]
for step in range(2500):
    if step == 1000:  # the trackers have started by now
        start = time.perf_counter()
    losses = model(x).square().mean(0)
    optimizer.zero_grad()
    losses.sum().backward()
    optimizer.step()
    log(dict(zip(keys, losses.detach())), step=step)
if rank == 0:
    json.dump((time.perf_counter() - start) / 1500 * 1000, open("milliseconds", "w"))
dist.barrier()
os._exit(0)
"""


def measure() -> Iterator[Line]:
    times: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for way, opening in WAYS.items():
            with rig() as (lab, _, _):
                lab.torchrun(SET_UP + opening + LOOP, 2).wait()
                times[way].append(lab.load("milliseconds"))
    for way, rounds in times.items():
        step = statistics.median(rounds)
        figure = f"{step:.2f} ms ({min(rounds):.2f} to {max(rounds):.2f})"
        change = "" if way == NOTHING else f"{step / statistics.median(times[NOTHING]) - 1:+.1%}"
        yield Line(f"DDP step, {way}", *((figure, "") if OURS in way else ("", figure)), change)

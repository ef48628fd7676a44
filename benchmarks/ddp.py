"""What logging ten scalars on every step does to the step time of a real DDP loop."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.report import Line
from benchmarks.trackers import OPEN, rig

ROUNDS = 3
OURS = "ranklog, every rank"
WAYS = {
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
def milliseconds(first, logging):
    start = time.perf_counter()
    for step in range(first, first + 250):
        losses = model(x).square().mean(0)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        if logging:
            log(dict(zip(keys, losses.detach())), step=step)
    return (time.perf_counter() - start) / 250 * 1000
# The machine's speed drifts by more than logging costs, so blocks with and without it alternate.
pairs = [[milliseconds(250 * n, logging) for logging in (False, True)] for n in range(6)]
if rank == 0:
    json.dump(pairs[1:], open("pairs", "w"))  # the trackers have started by then
dist.barrier()
os._exit(0)
"""


def measure() -> Iterator[Line]:
    pairs: defaultdict[str, list[list[float]]] = defaultdict(list)
    for _ in range(ROUNDS):
        for way, opening in WAYS.items():
            with rig() as (lab, _, _):
                lab.torchrun(SET_UP + opening + LOOP, 2).wait()
                pairs[way] += lab.load("pairs")
    for way, blocks in pairs.items():
        figure = "{:.2f} ms without, {:.2f} ms with".format(*map(statistics.median, zip(*blocks, strict=True)))
        low, change, high = statistics.quantiles([logged / bare - 1 for bare, logged in blocks])
        result = f"{change:+.1%} (quartiles {low:+.1%} and {high:+.1%})"
        yield Line(f"DDP step: {way}", *((figure, "") if OURS in way else ("", figure)), result)

"""The job of `planted`. With no launcher it forks its ranks, after one import of torch, which is most of its time."""

import ctypes
import json
import os
import random
import signal
import time
from types import SimpleNamespace

import torch
import torch.distributed as dist

plan = SimpleNamespace(
    **{"mesh": False, "ddp": False, "logs": False, "watchdog": None} | json.loads(os.environ["PLAN"])
)


def load_batch():
    signal.pause()


def slow_loader():
    time.sleep(plan.delay)


def compute():
    end = time.monotonic() + plan.pause
    while time.monotonic() < end:
        pass


def evaluate():
    def layer(depth):
        return layer(depth - 1) if depth else time.sleep(0.1)

    for batch in range(int(plan.pause * 10)):
        layer(batch % 23)


def save():
    with open(os.devnull, "wb") as file:
        for _ in range(int(plan.pause * 10)):
            file.write(bytes(2**20))
            time.sleep(0.1)


class SlowImages(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield time.sleep(0.2) or 0


def validate():
    for _ in torch.utils.data.DataLoader(SlowImages(), num_workers=1):
        pass


def wait_for_a_child():
    os.wait() if os.fork() else compute()


def compile_slowly():
    """The main thread sleeps, as it does while a compiler's processes work."""
    torch.compile(lambda x: x * 2, backend=lambda graph, inputs: load_batch())(torch.ones(1))


DETOURS = {
    "compile": compile_slowly,
    "loader": validate,
    "child": wait_for_a_child,
    "hang": load_batch,
    "other call": lambda: dist.broadcast(torch.ones(100), (plan.rank + 1) % plan.size),
    "gil": lambda: ctypes.PyDLL(None).pause(),
    "stopped": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "evaluation": evaluate,
    "checkpoint": save,
    "computing": compute,
}


def open_run(rank):
    if "RANKLOG_INTERCEPT" not in os.environ:
        import ranklog

        return ranklog.init(id="job")
    import wandb

    return None if rank else wandb.init(id="job")


def start_watchdog(rank):
    """Return the function that tells it which call the rank is in."""
    if plan.watchdog is None:
        return bool
    library = ctypes.CDLL(plan.watchdog)
    library.start(rank, 2000)
    return library.enter


def train(rank):
    dist.init_process_group("gloo")
    groups = [None]
    if plan.mesh:
        mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        groups = [mesh.get_group("tp"), mesh.get_group("dp")]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64)) if plan.ddp else None
    run = open_run(rank)
    if plan.fault in ("gil", "stopped"):  # on a busy machine, it could freeze before the daemon has heard of it
        run.flush(300)
    print(f"rank {rank} is ready")
    watchdog = start_watchdog(rank)
    chance = random.Random(plan.seed * 100 + rank)
    for step in range(plan.steps):
        time.sleep(chance.uniform(0, 0.06) if plan.fault == "uneven" else 0.02)
        if (rank, plan.fault) == (plan.rank, "slow"):
            slow_loader()
        fault = plan.fault if (rank, step) == (plan.rank, plan.step) else ""
        DETOURS.get(fault, bool)()
        if fault == "skip":
            continue
        if fault.startswith("less data"):
            break
        watchdog(step + 1)
        if model:
            model(torch.ones(8, 64)).sum().backward()
        for group in [] if model else groups:
            dist.all_reduce(torch.ones({"larger": 300, "smaller": 30}.get(fault, 100)), group=group)
        watchdog(0)
        if plan.logs and run:
            run.log({"loss": 1 / (step + 1)}, step=step)
    if fault == "less data, finishes":
        run.finish()
    if fault != "less data, exits":
        dist.barrier()
    return run


if plan.fault == "compile":
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))  # the first one is mostly imports
if "RANK" in os.environ:
    train(int(os.environ["RANK"]))
else:
    for rank in range(plan.size):
        if not os.fork():
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(plan.size))
            train(rank).finish()
            os._exit(0)
    for _ in range(plan.size):
        os.wait()

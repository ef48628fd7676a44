"""A real DDP job with planted times. It keeps its own account of them, in truth<RANK>-<ATTEMPT>.json."""

import contextlib
import json
import os
import time
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

import ranklog

PLAN = json.loads(os.environ["PLAN"])
ATTEMPT = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
STEPS = PLAN["steps"]
truth = Counter()


@contextlib.contextmanager
def spending(use):
    start = time.time()
    try:
        yield
    finally:
        truth[use] += time.time() - start


def decode(index):
    if "reading" in PLAN:
        time.sleep(PLAN["reading"])
    end = time.perf_counter() + PLAN.get("data", 0)
    while time.perf_counter() < end:  # it holds the GIL, as Python's own decoding does
        pass
    return torch.full((4,), float(index))


class Samples(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        return decode(index + dist.get_rank() * STEPS)


class Slow:
    def __reduce__(self):
        time.sleep(PLAN.get("checkpoint", 0))
        return int, ()


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 1, bias=False)
        width = PLAN.get("width", 1)  # if wide, DDP exchanges one layer's gradients while it computes the next's
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(PLAN.get("layers", 0))))
        self.weight.register_post_accumulate_grad_hook(lambda _: setattr(self, "computed", time.time()))

    def forward(self, x):
        time.sleep(PLAN["training"])
        hidden = super().forward(x)
        return self.layers(hidden.expand(256, PLAN["width"])) if self.layers else hidden


def compile_something():
    def slow_backend(graph, inputs):
        time.sleep(PLAN["compile"])
        return graph

    torch.compile(lambda x: x + 1, backend=slow_backend)(torch.ones(1))


def learn(model, optimizer, batch, step):
    is_lost = ATTEMPT == 0 and "crash" in PLAN and step >= PLAN["resume"]
    with spending("redone" if is_lost else "training"):
        loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        exchange = 0 if is_lost else time.time() - model.module.computed
        truth.update(training=-exchange, waiting=exchange)
        optimizer.step()
        ranklog.log({"loss": loss}, step=step)
        time.sleep(PLAN.get("waiting", 0) * dist.get_rank())
    with spending("redone" if is_lost else "waiting"):
        dist.barrier()


def pause(model, step):
    if step % (STEPS // 4) == STEPS // 8:
        with spending("checkpoint"):
            torch.save(Slow(), os.devnull)
        with spending("evaluation"):
            model.eval()
            time.sleep(PLAN.get("evaluation", 0))
            model.train()
    if step == STEPS // 2:
        with spending("stalled" if "stalled" in PLAN else "other"):
            time.sleep(PLAN.get("stalled", PLAN.get("other", 0)))


def main():
    import torch._dynamo  # an optimizer would, and that takes seconds on a busy machine

    ranklog.init(id="job", name="baseline", project="digits")
    with spending("startup"):
        store = dist.PrefixStore(f"attempt{ATTEMPT}", next(dist.rendezvous("env://"))[0])
        dist.init_process_group(
            "gloo", store=store, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
        )
        model = torch.nn.parallel.DistributedDataParallel(Net())
        optimizer = torch.optim.SGD(model.parameters(), 1e-9)
        batches = iter(DataLoader(Samples(), 1, num_workers=PLAN.get("workers", 0)))
        time.sleep(PLAN.get("startup", 0))
    if "compile" in PLAN:
        with spending("compile"):
            compile_something()
    for step in range(PLAN["resume"] if ATTEMPT else 0, STEPS if ATTEMPT else PLAN.get("crash", STEPS)):
        with spending("data"):
            batch = next(batches)
        learn(model, optimizer, batch, step)
        if "crash" not in PLAN:
            pause(model, step)
    Path(f"truth{dist.get_rank()}-{ATTEMPT}.json").write_text(json.dumps(truth))
    dist.barrier()
    if "crash" in PLAN and not ATTEMPT:
        raise RuntimeError("planted")
    ranklog.finish()


if __name__ == "__main__":
    main()

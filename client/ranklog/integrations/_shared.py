"""What the adapters need of a run beyond its public calls."""

import sys
from typing import Any

from .._run.access import member_of
from .._run.handle import Run
from .._run.opening import init


def open_run(run: Run | None, project: str | None, arguments: dict[str, Any]) -> Run:
    """At once and not at first use, so that a spawning parent owns the run and every rank counts alike."""
    return run or init(project, **arguments)


def may_be_rank0(run: Run) -> bool:
    return member_of(run).may_be_rank_0


def declare_rank0_only(run: Run) -> None:
    if writer := member_of(run).try_open():
        writer.declare_rank0_only()


def set_work_done(run: Run, work_done: bool) -> None:
    member_of(run).set_work_done(work_done)


def add_data_time(run: Run, seconds: float) -> None:
    if writer := member_of(run).output.writer:
        writer.vitals.timers.add("data", seconds)


def stop_agreed(run: Run) -> bool:
    """`run.should_stop`, made equal on all ranks with one small all_reduce. Call it on every rank, at the same step."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return run.should_stop
    devices = [pair.partition(":")[0] for pair in distributed.get_backend_config().split(",")]  # cpu:gloo,cuda:nccl
    device = "cpu" if "cpu" in devices else devices[0]
    flag = sys.modules["torch"].tensor([int(run.should_stop)], device=device)
    distributed.all_reduce(flag, distributed.ReduceOp.MAX)
    return bool(flag.item())

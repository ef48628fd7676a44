"""Waits for the backends and the published copy at exit, when a private daemon would die with the job."""

import os
import time

from .._base import RanklogError, containers, env
from .._contract.protocol import Ending, Hello
from .._contract.queries import ShowRun
from .._contract.views import RunDetail
from .._link.link import Link
from .._link.undelivered import leave_snapshot, rescue_only_copy, wait_for_delivery

_SCHEDULERS = "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"


def daemon_dies_with_job() -> bool:
    return any(name in os.environ for name in _SCHEDULERS) or containers.ends_with_this_job()


def before_exit(writers: list[tuple[Link, Hello]], ending: Ending) -> None:
    """One process of a job waits: its parent or rank 0, or the rank whose failure is about to end the job."""
    private = [(link, hello) for link, hello in writers if link.address is None and _is_at_risk(link, hello)]
    if not private or not daemon_dies_with_job():
        return
    deadline = time.monotonic() + env.exit_wait()
    for link, hello in private:
        if not _is_the_one(link, hello, ending):
            continue
        if not wait_for_delivery(link, hello.run.id, deadline - time.monotonic()):
            leave_snapshot(link, hello.run.id)
        elif containers.loses(link.home):
            rescue_only_copy(link, hello.run.id, deadline - time.monotonic())


def _is_at_risk(link: Link, hello: Hello) -> bool:
    return needs_a_wait(hello) or (hello.run.job is None and containers.loses(link.home))


def needs_a_wait(hello: Hello) -> bool:
    """Not under `ranklog run`, which waits itself."""
    return hello.run.job is None and bool(hello.run.destinations or hello.run.publish)


def _is_the_one(link: Link, hello: Hello, ending: Ending) -> bool:
    if hello.role == "helper" or hello.parent:
        return False
    if ending.kind == "finished" and hello.role == "rank":
        # An elastic job's daemon may have stayed on a node that rank 0 has left.
        return hello.rank == 0 or (hello.launcher == "torchrun" and os.environ.get("LOCAL_RANK") == "0")
    if hello.may_restart:
        return False
    try:
        link.collect_orphans(hello.run.id)
        detail = link.ask(ShowRun(hello.run.id), RunDetail)
    except RanklogError:
        return True
    if hello.role == "guest":  # a live run's own ranks see to its delivery
        return detail.state != "running"
    # A rank that vanished cannot wait, so the first that reported an error stands in for it.
    reported = [view.rank for view in detail.ranks if view.state == "failed" and view.host == hello.host]
    if hello.rank not in reported or detail.failure is None:
        return True
    return hello.rank == (detail.failure.rank if detail.failure.rank in reported else reported[0])

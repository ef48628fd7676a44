"""Waiting for the vendors: on request, and at exit when a private daemon would die with the job."""

from __future__ import annotations

import os
import re
import sys
import time

from . import _process, _settings
from ._errors import RanklogError, say
from ._link import Link
from ._protocol import Ending, Hello, ShowRun
from ._sender import until
from ._views import RunDetail

SUPERVISED = "RANKLOG_SUPERVISED"
"""Set by `ranklog run`, which outlives the job and waits for it."""

# Not `-m`: the job's directory would come first in sys.path, and could shadow a module.
_CLI = "import sys; sys.path = [p for p in sys.path if p]; from ranklog_sidecar.cli import main; main()"


def daemon_dies_with_job() -> bool:
    if "SLURM_JOB_ID" in os.environ:
        return True
    marks = ("/.dockerenv", "/run/.containerenv")
    in_container = "KUBERNETES_SERVICE_HOST" in os.environ or any(map(os.path.exists, marks))
    # What `docker exec` starts does not descend from pid 1, and the container outlives it.
    return in_container and (os.getpid() == 1 or any(process.pid == 1 for process in _process.ancestors()))


def wait_for_delivery(link: Link, run: str, timeout: float) -> bool:
    """Say why, if it did not work."""
    trouble: list[str] = []

    def is_over() -> bool:
        try:
            link.collect_orphans(run)
            detail = link.ask(ShowRun(run), RunDetail)
        except RanklogError as error:
            trouble[:] = [str(error)]
            return False
        trouble[:] = [f"{name}: {view.error or view.state}" for name, view in detail.undelivered.items()]
        return all(view.stuck for view in detail.undelivered.values())  # then waiting will not help

    until(is_over, timeout, pause=0.2)
    if trouble:
        say(f"the run {run} is not delivered yet ({'; '.join(trouble)})")
    return not trouble


def leave_export(link: Link, run: str) -> None:
    import subprocess

    file = f"ranklog-{re.sub(r'[^A-Za-z0-9_.-]', '_', run)}.ranklog"
    done = subprocess.run(
        [sys.executable, "-c", _CLI, "export", "--", run, file],
        env=os.environ | {"RANKLOG_HOME": str(link.home.path)},
        capture_output=True,
        text=True,
    )
    if done.returncode == 0:
        say(f"saved it as {os.path.abspath(file)}. To deliver it, run: ranklog sync {file}")
    else:
        say(f"could not save it: {done.stderr.strip()}")


def before_exit(writers: list[tuple[Link, Hello]], ending: Ending) -> None:
    """One process of a job waits: its parent or rank 0, or the rank whose failure is about to end the job."""
    private = [(link, hello) for link, hello in writers if link.address is None and hello.run.backends]
    private = [(link, hello) for link, hello in private if hello.run.job is None]
    if not private or not daemon_dies_with_job():
        return
    deadline = time.monotonic() + _settings.exit_wait()
    for link, hello in private:
        if _is_the_one(link, hello, ending) and not wait_for_delivery(link, hello.run.id, deadline - time.monotonic()):
            leave_export(link, hello.run.id)


def _is_the_one(link: Link, hello: Hello, ending: Ending) -> bool:
    if hello.role == "helper" or hello.parent:
        return False
    if ending.kind == "finished" and hello.role == "rank":
        return hello.rank == 0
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
    reported = [view.rank for view in detail.ranks if view.state == "failed"]
    if hello.rank not in reported or detail.failure is None:
        return True
    return hello.rank == (detail.failure.rank if detail.failure.rank in reported else reported[0])

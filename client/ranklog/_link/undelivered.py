"""Waits for a run to reach its backends and the shared home, and saves it as a snapshot if it does not."""

import os
import re
import shlex
import sys

from .._base import RanklogError, say, suppress, until, warn_once
from .._contract.protocol import NOTIFY
from .._contract.queries import ShowRun
from .._contract.views import RunDetail
from .link import Link

# Not `-m`: the job's directory would come first in sys.path, and could shadow a module.
_CLI = "import sys; sys.path = [p for p in sys.path if p]; from ranklog_sidecar.cli import main; main()"


def wait_for_delivery(link: Link, run: str, timeout: float) -> bool:
    """Return whether the run was delivered in time, and say why if it was not."""
    trouble: list[str] = []
    shortfalls: list[str] = []

    def is_over() -> bool:
        try:
            link.collect_orphans(run)
            detail = link.ask(ShowRun(run), RunDetail)
        except RanklogError as error:
            trouble[:] = [str(error)]
            return False
        trouble[:] = [f"{name}: {view.error or view.state}" for name, view in detail.undelivered.items()]
        shortfalls[:] = detail.shortfalls
        if detail.copy and not detail.copy.current:
            trouble.append(detail.copy.error or "its copy in the shared home is behind")
        # For a backend that is stuck, waiting will not help.
        return not detail.awaits_copy and all(view.stuck for view in detail.undelivered.values())

    until(is_over, timeout, pause=0.2)
    for shortfall in shortfalls:
        report_shortfall(run, shortfall)
    if trouble:
        say(f"the run {run} is not delivered yet ({'; '.join(trouble)})")
    return not trouble


def report_shortfall(run: str, shortfall: str) -> None:
    """At the job's end, say what a backend will never get."""
    warn_once((run, "at the end", shortfall), f"{run}: {shortfall}")


def rescue_only_copy(link: Link, run: str, timeout: float) -> None:
    """Save a run whose home goes with its container. Other ranks may still be at work, so wait for the run's end."""
    with suppress(RanklogError):
        until(lambda: link.ask(ShowRun(run), RunDetail).state != "running", timeout, pause=0.2)
        detail = link.ask(ShowRun(run), RunDetail)
        is_elsewhere = any(not view.offline for name, view in detail.backends.items() if name != NOTIFY)
        if not is_elsewhere or detail.shortfalls:
            say(f"the run {run} is in {link.home.path}, which goes with this container")
            leave_snapshot(link, run)


def leave_snapshot(link: Link, run: str) -> None:
    """Save the run as a snapshot in the working directory, unless the shared home has all of it."""
    import subprocess

    with suppress(RanklogError):
        if (copy := link.ask(ShowRun(run), RunDetail).copy) and copy.current:
            say(f"it is safe in the shared home. To deliver it, run on the login node: ranklog sync {shlex.quote(run)}")
            return
    file = f"ranklog-{re.sub(r'[^A-Za-z0-9_.-]', '_', run)}.ranklog"
    done = subprocess.run(
        [sys.executable, "-c", _CLI, "snapshot", "--", run, file],
        env=os.environ | {"RANKLOG_HOME": str(link.home.path)},
        capture_output=True,
        text=True,
    )
    if done.returncode == 0:
        say(f"saved it as {os.path.abspath(file)}. To deliver it, run: ranklog sync {file}")
    else:
        say(f"could not save it: {done.stderr.strip()}")

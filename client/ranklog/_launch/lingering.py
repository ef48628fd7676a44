"""What a rank becomes when Slurm has told it to end: it sees its node's data to safety, and dies of the signal."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

from .._base import Home, RanklogError, env, suppress, until
from .._link import stranded
from .._link.link import Link
from .._link.undelivered import leave_snapshot, wait_for_delivery

_MOST_SECONDS = 20.0  # Slurm's default KillWait is 30
_FOR_THE_OTHER_RANKS = 3.0
_FOR_A_DAEMON_ELSEWHERE = 10.0


class UnsafeRun(NamedTuple):
    """A run that the rank was writing to."""

    home: str
    address: str | None
    id: str
    needs_a_wait: bool


def main() -> None:
    runs, locks = json.loads(sys.argv[1])
    for descriptor in {*map(int, os.listdir("/dev/fd"))} - {0, 1, 2, *locks}:  # its peers wait on these sockets
        with suppress(OSError):
            os.close(descriptor)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        deadline = time.monotonic() + min(_MOST_SECONDS, env.exit_wait())
        for run in runs:
            _see_to(UnsafeRun(*run), deadline)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)


def _see_to(run: UnsafeRun, deadline: float) -> None:
    link = Link(Home(Path(run.home)), run.address)

    def is_drained() -> bool:
        with suppress(RanklogError, OSError):
            link.collect_orphans(run.id)
        return not link.spools(run.id)

    until(lambda: all(spool.is_orphan() for spool, _ in link.spools(run.id)), _FOR_THE_OTHER_RANKS)
    if run.address is not None:
        if not until(is_drained, min(_FOR_A_DAEMON_ELSEWHERE, deadline - time.monotonic()), pause=0.2):
            stranded.leave_orphans(link.home, run.id)
    elif run.needs_a_wait and not wait_for_delivery(link, run.id, deadline - time.monotonic()):
        leave_snapshot(link, run.id)

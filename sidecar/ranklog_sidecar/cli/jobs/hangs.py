"""`run --on-stall=kill`: ends a job that hangs, so that its GPUs are free before the collective's own time-out."""

import subprocess
import time

import psutil

from ranklog._base import RanklogError, suppress
from ranklog._contract.protocol import Ending, ReportExit
from ranklog._contract.queries import Explain
from ranklog._contract.views import Why
from ranklog._link import orphans
from ranklog._link.link import Link

from ..console import tell
from ..reading.why import evidence
from ..source import Source

EXIT_CODE = 75  # EX_TEMPFAIL: it is worth another try
_LOOK_EVERY = 2.0
_LAST_WORDS = 5.0
_FOR_OTHER_NODES = 2 * _LOOK_EVERY  # each has a wrapper of its own, which must ask before the daemon goes with this one


def end_if_hung(job: subprocess.Popen[bytes], name: str, source: Source) -> bool:
    """Wait until the job ends or hangs, and return whether it was ended here."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            job.wait(_LOOK_EVERY)
            return False
        # The daemon answers from its journal, so the evidence is on disk by now.
        if hung := _find_and_report(name, {each.pid for each in _family(job.pid)}, source):
            tell("\n".join([f"ending the job, which hangs: {hung.cause}", *evidence(hung)]))
            time.sleep(_FOR_OTHER_NODES)
            _end(job.pid)
            return True


def _find_and_report(job: str, pids: set[int], source: Source) -> Why | None:
    """A rank's spool leads to its daemon, wherever that is. With no rank here, the job's name finds its runs."""
    home = source.link.home
    with suppress(RanklogError, OSError):  # a daemon that is away says nothing about the job
        links = {
            header.hello.run.id: Link(home, header.address, spool.secrets().token)
            for spool, header in orphans.readable_spools(home)
            if header.hello.pid in pids and not spool.is_orphan()
        }
        links = links or dict.fromkeys(source.references(job), source.link)
        for run, link in links.items():
            why = link.ask(Explain(run), Why)
            if why.is_hung:
                message = f"{why.cause}\n\n`ranklog run --on-stall=kill` ended the job"
                ending = Ending("failed", time.time(), EXIT_CODE, message, blames=why.rank, imposed=True)
                link.ask(ReportExit(run, ending), bool)
                return why
    return None


def _family(pid: int) -> list[psutil.Process]:
    """The job first, and then all that it has started."""
    with suppress(psutil.NoSuchProcess):
        leader = psutil.Process(pid)
        return [leader, *leader.children(recursive=True)]
    return []


def _end(pid: int) -> None:
    """Ask the job to end, and then kill each process that is left.

    A launcher gives its ranks sessions of their own, and a stopped rank takes only SIGKILL.
    """
    family = _family(pid)
    with suppress(psutil.NoSuchProcess, IndexError):
        family[0].terminate()
    _, alive = psutil.wait_procs(family, _LAST_WORDS)
    for process in alive:
        with suppress(psutil.Error):
            process.kill()

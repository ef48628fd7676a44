"""Asks Slurm whether it has ended a job, and why. No variable or signal tells a time limit from a preemption."""

import datetime
import functools
import os
import re
import time

from .._base import suppress
from .._contract.protocol import Ending, Hello, SlurmJob

_TIMEOUT = 5.0
_TAIL_BYTES = 2**18
_REASONS = {
    "TIME LIMIT": "it reached its time limit",
    "PREEMPTION": "it was preempted",
    "NODE FAILURE": "one of its nodes failed",
    "JOB REQUEUE": "it was requeued",
    "": "it was cancelled",
}
_STATES = {"TIMEOUT": "TIME LIMIT", "PREEMPTED": "PREEMPTION", "NODE_FAIL": "NODE FAILURE", "CANCELLED": ""}


def explain(hello: Hello, ending: Ending) -> Ending:
    """The scheduler's reason, if it has one, in place of a writer's own ending."""
    if hello.slurm is None or (why := why_ended(hello.slurm, hello.started)) is None:
        return ending
    kind = "vanished" if ending.kind == "vanished" else "failed"
    return Ending(kind, ending.time, ending.exit_code, why, estimated=ending.estimated, imposed=True)  # type: ignore[arg-type]


def why_ended(job: SlurmJob, since: float) -> str | None:
    """None while the job goes on, if it ended by itself, or if Slurm does not say. `since` is a time when it ran."""
    record = _record(job.id, int(time.monotonic() * 4))
    facts = dict(re.findall(r"\b(JobState|Reason|Restarts|PreemptTime)=(\S*)", record)[::-1])
    is_requeued = int(facts.get("Restarts", 0)) > job.requeues
    reason: str | None
    if is_requeued:  # that clears the record, and only the job's output still tells a preemption
        reason = _announced(job, record, since) or "JOB REQUEUE"
    elif facts.get("Reason") == "TimeLimit":
        reason = "TIME LIMIT"
    elif facts.get("PreemptTime", "None") != "None":
        reason = "PREEMPTION"
    elif facts.get("JobState") == "COMPLETING":
        reason = _announced(job, record, since)
    else:
        reason = _STATES.get(facts.get("JobState", ""))
    if reason is None:
        return None
    sequel = ", and requeued" if is_requeued and reason != "JOB REQUEUE" else ""
    return f"Slurm ended job {job.id}: {_REASONS[reason]}{sequel}"


@functools.lru_cache(maxsize=8)
def _record(id: int, _moment: int) -> str:
    """Without its first line, which holds the job's name. The ranks that die at one moment share an answer."""
    import subprocess

    try:
        done = subprocess.run(
            ["scontrol", "show", "job", str(id)], stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):  # a container may have no scontrol
        return ""
    found = re.search(rf"^JobId={id} .*\n((?: .*\n)+)", os.fsdecode(done.stdout), re.MULTILINE)  # an array has several
    return found[1] if found else ""


def _announced(job: SlurmJob, record: str, since: float) -> str | None:
    """The reason in the line that slurmstepd adds to the job's output."""
    tail = ""
    if path := re.search(r"^ +StdErr=(.+)$", record, re.MULTILINE):
        with suppress(OSError), open(path[1], "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            tail = file.read(_TAIL_BYTES).decode(errors="replace")
    reasons = "|".join(filter(None, _REASONS))
    line = rf"\*\*\* (?:JOB|STEP) {job.id}(?:\.\d+)? ON \S+ CANCELLED AT (\S+)(?: DUE TO ({reasons}))?"
    start = datetime.datetime.fromtimestamp(int(since)).isoformat()
    return next((reason for when, reason in re.findall(line, tail) if when >= start), None)

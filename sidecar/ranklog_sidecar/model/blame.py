"""Which rank's end was the first cause of a run's failure. Where the evidence names none, none is named. No I/O."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ranklog._contract.protocol import Ending
from ranklog._contract.views import Failure

from . import time_outs
from .ranks import name_ranks
from .writer import Writer

# What gloo, NCCL and the store raise in a healthy rank once another has gone, in words that only they use.
_LOST_PEER = re.compile(
    r"remote process exited|ncclRemoteError|NCCL communicator was aborted|is setting up NCCL communicator"
    r"|Timed out waiting \d+ms for (recv|send)|Watchdog caught collective operation timeout|monitoredBarrier"
    r"|^torch\.distributed\.Dist(Network|Store)Error: (?!.*failed to (listen|bind))",
    re.MULTILINE,
)
# Any socket may say these: a data loader's, or a download's.
_BROKEN_CONNECTION = re.compile("Connection (closed by peer|reset by peer|refused)|Broken pipe|Socket (closed|Timeout)")
_FROM_DISTRIBUTED = re.compile(r"torch\.distributed\.\w+: |RuntimeError: .*[Gg]loo[/ ]")
_FRAME_FILE = re.compile(r'^  File "(.*)", line', re.MULTILINE)
_STOPPED = re.compile(
    r"^(interrupted|KeyboardInterrupt|\S*(SIGTERM|Signal|ProcessExited)Exception)\b.*\Z", re.MULTILINE
)
_UNSEEN_DEATH = 1.0  # how long after its last sign of life a rank may still have lived
_SAME_MOMENT = 0.005  # deaths this close may be seen in either order
_SAME_BLOW = 5.0  # how far apart the ranks of a job may seem to die of one cause
_SAME_BLOW_UNSEEN = 120.0  # the same, where the time of a death is only estimated
_STOP_THE_REST = ("torchrun", "srun", "mpirun", "ray")
_ADVICE = "To see why next time, call ranklog.init() on every rank, with no guard, as early as you can."


class Verdict(NamedTuple):
    """A run's state and, if it has failed, why."""

    state: str
    failure: Failure | None


class Cause(NamedTuple):
    """A verdict, and the writer whose ending shows it."""

    witness: Writer
    verdict: Verdict


class _Ended(NamedTuple):
    """A writer that has failed or vanished, and how."""

    writer: Writer
    ending: Ending


def first_cause(ranks: Mapping[int, Writer], parents: Sequence[Writer], world_size: int) -> Cause | None:
    """Why the job failed. If it hung, the hang is the cause, and the kill or time-out that ended it only follows."""
    cause = _after_time_out(ranks, world_size) or _first_ending(ranks, parents, world_size)
    if cause is None:
        return None
    if cause.witness in parents and has_actors(ranks):
        cause = _as_the_drivers(cause)
    hang = next((writer.hang for writer in ranks.values() if writer.hang), None)
    failure = cause.verdict.failure
    ending = cause.witness.ending
    if not (hang and failure and ending and _may_follow_a_hang(ending)):
        return cause
    aftermath = failure.message if "\n" in failure.message else failure.headline
    hung = hang_failure(ranks, hang.rank, f"{hang.message}\n\n{aftermath}", failure.exit_code)
    return cause._replace(verdict=cause.verdict._replace(failure=hung))


def _may_follow_a_hang(ending: Ending) -> bool:
    if ending.imposed:
        return False
    return _is_plain_kill(ending) or _lost_its_peer(ending) or _STOPPED.search(ending.message) is not None


def hang_failure(ranks: Mapping[int, Writer], rank: int | None, message: str, exit_code: int) -> Failure:
    """The failure of a job that hung, at the last step of the rank that held the others up, if one is known."""
    guilty = None if rank is None else ranks.get(rank)
    step = guilty.step if guilty else None
    return Failure(rank, "", step, message, exit_code)


def has_actors(ranks: Mapping[int, Writer]) -> bool:
    return any(writer.hello.launcher == "ray actor" for writer in ranks.values())


def _as_the_drivers(cause: Cause) -> Cause:
    """Reword a parent's failure as that of the driver of Ray's actors, which has no rank."""
    failure = cause.verdict.failure
    assert failure is not None
    last_line = (failure.message.splitlines() or [""])[-1]
    message = f"the driver on {failure.host} failed: {last_line}\n\n{failure.message}"
    return cause._replace(verdict=cause.verdict._replace(failure=Failure(None, "", None, message, failure.exit_code)))


def _after_time_out(ranks: Mapping[int, Writer], world_size: int) -> Cause | None:
    """The cause that the ranks' time-outs point to. None if they only waited for a rank that had failed before."""
    ended = _earliest_first(_badly_ended(ranks.values()))
    witnesses = {}
    for writer, ending in ended:
        if time_out := time_outs.time_out_of(writer.hello.rank, ending):
            witnesses[writer.hello.rank] = time_out
    if not witnesses:
        return None
    witness, ending = next(each for each in ended if each.writer.hello.rank in witnesses)
    others = (each.ending for each in ended if each.writer.hello.rank not in witnesses)
    if ending.imposed or any(other.time + _UNSEEN_DEATH < ending.time for other in others):
        return None
    story = time_outs.story_of(witnesses, world_size)
    failure = hang_failure(ranks, story.rank, story.text, ending.exit_code or 1)
    return Cause(witness, Verdict("crashed" if ending.kind == "vanished" else "failed", failure))


def _badly_ended(writers: Iterable[Writer]) -> list[_Ended]:
    return [_Ended(writer, ending) for writer in writers if (ending := writer.ending) and ending.kind != "finished"]


def _earliest_first(ended: Iterable[_Ended]) -> list[_Ended]:
    return sorted(ended, key=lambda each: (each.ending.time, each.writer.hello.rank))


def _first_ending(ranks: Mapping[int, Writer], parents: Sequence[Writer], world_size: int) -> Cause | None:
    ended = _earliest_first(_badly_ended(ranks.values()))
    ended_parents = _badly_ended(parents)
    if imposed := _imposed([*ended, *ended_parents]):
        return imposed
    ended = [each for each in ended if not each.ending.imposed]
    failed = [each for each in ended if each.ending.kind == "failed"]
    vanished = next((each for each in ended if each.ending.kind == "vanished"), None)
    raised = next((each for each in failed if not _lost_its_peer(each.ending)), None)
    cut_off = next((each for each in failed if _lost_its_peer(each.ending)), None)
    parent = next(iter(ended_parents), None)

    if parent and raised is None and (blamed := _blamed_by_parent(parent, ranks)):
        return blamed
    first = raised or vanished or cut_off
    if vanished and raised:
        uncertainty = _UNSEEN_DEATH if vanished.ending.estimated else 0.0
        if vanished.ending.time + uncertainty < raised.ending.time:
            first = vanished
    first_time = first.ending.time if first else math.inf
    if parent and parent.ending.blames is None and parent.ending.time < first_time:
        first = parent
    first = first or parent
    if first is None:
        return None

    absent = [rank for rank in range(world_size) if rank not in ranks] if first in (vanished, cut_off) else []
    if cut_off and (first is cut_off or (absent and cut_off.ending.time < first.ending.time)):
        return _after_lost_peer(cut_off.writer, cut_off.ending, ranks, absent)
    writer, ending = first
    if absent and not cut_off and writer.hello.launcher in _STOP_THE_REST:
        message = (
            f"rank {writer.hello.rank} on {writer.hello.host} vanished, but its launcher may have stopped it because "
            f"another died first: {name_ranks(absent)} never called init().\n{_ADVICE}"
        )
        return Cause(writer, Verdict("crashed", Failure(None, "", None, message)))
    if first is vanished and world_size > 1 and _aborted_in_a_collective(ending):
        story = (
            f"rank {writer.hello.rank} on {writer.hello.host} was aborted in a collective, which any rank can cause."
        )
        return Cause(writer, Verdict("crashed", Failure(None, "", None, f"{story}\n\n{ending.message}")))
    return _first_to_vanish(ended) if first is vanished else _own_doing(writer, ending)


def _blamed_by_parent(parent: _Ended, ranks: Mapping[int, Writer]) -> Cause | None:
    """The child that a parent saw end first, if that child vanished or died before it could join."""
    rank = parent.ending.blames
    if rank is None:
        return None
    child = ranks.get(rank)
    if child and not (child.ending and child.ending.kind == "vanished"):
        return None
    message = parent.ending.message
    was_killed = "ProcessExitedException" in message and (child is not None or "with signal" in message)
    failure = Failure(rank, parent.writer.hello.host, child.step if child else None, message)
    return Cause(parent.writer, Verdict("crashed" if was_killed else "failed", failure))


def _own_doing(writer: Writer, ending: Ending) -> Cause:
    failure = Failure(writer.hello.rank, writer.hello.host, writer.step, ending_message(writer), ending.exit_code or 1)
    return Cause(writer, Verdict("crashed" if ending.kind == "vanished" else "failed", failure))


def _first_to_vanish(ended: Sequence[_Ended]) -> Cause:
    """Blame the rank that vanished first. Where the times cannot tell, blame the only one with a cause of its own."""
    vanished = [each for each in ended if each.ending.kind == "vanished"]
    surely_dead = min(ending.time + (_UNSEEN_DEATH if ending.estimated else _SAME_MOMENT) for _, ending in vanished)
    suspects = [each for each in vanished if each.ending.time <= surely_dead]
    explained = [each for each in suspects if not _is_plain_kill(each.ending)]
    for group in (suspects, explained):
        if len(group) == 1:
            (culprit,) = group
            return _own_doing(culprit.writer, culprit.ending)
    witness = (explained or suspects)[0].writer
    who = name_ranks(sorted(writer.hello.rank for writer, _ in suspects))
    hosts = {writer.hello.host for writer, _ in suspects}
    where = f" on {witness.hello.host}" if len(hosts) == 1 else ""
    story = f"{who}{where} vanished together, so none can be named as the first."
    message = f"{story}\n\nRank {witness.hello.rank}: {ending_message(witness)}"
    return Cause(witness, Verdict("crashed", Failure(None, "", None, message)))


def _aborted_in_a_collective(ending: Ending) -> bool:
    """NCCL aborts a rank that has waited too long, and gloo one that was sent too much."""
    return ending.message.endswith("crashed: Aborted") and _ends_in_torch_distributed(ending.message)


def _ends_in_torch_distributed(traceback: str) -> bool:
    files = _FRAME_FILE.findall(traceback)
    return bool(files) and "/torch/distributed/" in files[-1]


def _is_plain_kill(ending: Ending) -> bool:
    """Whether a rank vanished with no cause of its own. An abort is none: NCCL aborts ranks that have only waited."""
    return ending.kind == "vanished" and (not ending.message or ending.message.endswith("crashed: Aborted"))


def _imposed(ended: Sequence[_Ended]) -> Cause | None:
    """The scheduler's doing, unless a rank had failed before, and the job only hung until then."""
    told = [each for each in ended if each.ending.imposed]
    if not told:
        return None
    moment = min(ending.time for _, ending in told)
    if any(ending.time < moment - (_SAME_BLOW_UNSEEN if ending.estimated else _SAME_BLOW) for _, ending in ended):
        return None
    writer, ending = min(told, key=lambda each: each.writer.hello.rank)
    return Cause(writer, Verdict("crashed", Failure(None, "", None, ending.message)))


def ending_message(writer: Writer) -> str:
    ending = writer.status.ending
    if ending is None:
        return f"the process (pid {writer.hello.pid}) has not been heard from, and is presumed dead"
    if ending.kind == "vanished" and not ending.message:
        return f"the process (pid {writer.hello.pid}) vanished: a signal, the out-of-memory killer or os._exit"
    return ending.message


def _after_lost_peer(witness: Writer, ending: Ending, ranks: Mapping[int, Writer], absent: Sequence[int]) -> Cause:
    """Blame the ranks that never joined or that finished early. The one that reports a lost peer is only a witness."""
    left = [
        rank for rank, w in ranks.items() if w.ending and w.ending.kind == "finished" and w.ending.time < ending.time
    ]
    suspects = absent or left
    then = f"rank {witness.hello.rank} on {witness.hello.host} then lost its peer"
    who = name_ranks(suspects) if len(suspects) == 1 else f"one of {name_ranks(suspects)}"
    if absent:
        story = f"{who}, which never called init(), died or hung first; {then}.\n{_ADVICE}"
    elif left:
        story = f"{who} finished while the others still needed it; {then}."
    else:
        story = f"another rank hung or was cut off, and has reported nothing; {then}."
    rank = suspects[0] if len(suspects) == 1 else None
    failure = Failure(rank, "", None, f"{story}\n\n{ending.message}", ending.exit_code or 1)
    return Cause(witness, Verdict("failed", failure))


def _lost_its_peer(ending: Ending) -> bool:
    # Only the first exception counts: cleanup after a real error often trips over a peer that has left.
    first = re.split("\nDuring handling of the above exception|\nThe above exception was the direct", ending.message)[0]
    said = [line for line in first.splitlines() if not line.startswith(" ")]
    if _LOST_PEER.search("\n".join(said)):
        return True
    is_raised_inside = _ends_in_torch_distributed(first)  # an older store raises a bare RuntimeError
    return any(
        _FROM_DISTRIBUTED.match(line) or (is_raised_inside and line.startswith("RuntimeError: "))
        for line in said
        if _BROKEN_CONNECTION.search(line)
    )

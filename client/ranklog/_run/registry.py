"""The runs that this process takes part in, and how it leaves them all at its exit."""

from collections.abc import Callable

from .._base import patches, suppress, torch_compile
from .._contract.protocol import Ending
from .._launch import launchers, ray_workers, run_ids, schedulers
from .._link.link import Link
from .._log import cuda
from .._send.writer import Writer
from .._vitals import slurm
from . import endings, termination, watch_run
from .exit_wait import before_exit
from .member import UNWOUND, Member
from .roles import JoinArgs, RunRef

members: dict[str, Member] = {}
before_the_end: list[Callable[[], None]] = []
"""Called first when the process fails or exits."""
_inherited: dict[str, Member] = {}


def after_fork() -> None:
    _inherited.update(members)  # kept alive: collecting them would touch the parent's sockets
    members.clear()
    before_the_end.clear()


def new_member(ref: RunRef, joining: JoinArgs | None = None) -> Member:
    return Member(ref, joining, _inherited.get(ref.key))


def enrol(ref: RunRef, joining: JoinArgs | None = None) -> Member:
    """Of those that make one at the same moment, the first to finish wins. A member holds nothing until it opens."""
    member = members.get(ref.key)
    if member is None:
        member = members.setdefault(ref.key, new_member(ref, joining))
    elif joining and member.finished:
        members[ref.key] = member = new_member(ref, joining)
    if not ref.disabled:
        watch_exit()
        if member.role == "rank":
            watch_run.leave()
    torch_compile.tell_torch()
    return member


def watch_exit() -> None:
    endings.watch(_on_failure, _on_exit)
    if patches.is_on("ray"):
        ray_workers.when_the_function_ends(_on_function_end)
    if schedulers.slurm_job():
        _watch_sigterm()


def _watch_sigterm() -> None:
    if patches.is_on("sigterm") and not launchers.is_data_worker():
        termination.watch(_writers)


def join(ref: RunRef, joining: JoinArgs) -> Member:
    """For `init()` and `attach()`, which raise the daemon's refusal."""
    member = enrol(ref, joining)
    member.speak_up((ref, joining.secrets))
    if refusal := member.join([other for other in members.values() if other is not member]):
        del members[ref.key]
        raise refusal
    return member


def _present() -> list[Member]:
    return [member for member in (*members.values(), watch_run.member()) if member and not member.ref.disabled]


def _writers() -> list[tuple[Link, Writer]]:
    writers = ((m.link, m.output.writer or (m.closed[0] if m.closed else None)) for m in _present())
    return [(link, writer) for link, writer in writers if writer]


def _on_function_end(error: BaseException | None) -> None:
    """A worker of Ray has done its part. Its process may be killed now, or be given the next trial."""
    ending = endings.ending_of(error)
    if ending.kind == "failed":
        _on_failure(ending)
    _on_exit(ending, error)
    members.clear()
    run_ids.start_over()


def _on_failure(ending: Ending) -> None:
    for callback in before_the_end:
        callback()
    for member in _present():
        if (writer := member.output.writer) and not member.work_done:
            writer.note_ending(ending)


def _on_exit(ending: Ending, error: BaseException | None) -> None:
    for callback in before_the_end:
        callback()
    unwound: list[str] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        unwound += vars(error).get(UNWOUND, [])
        error = error.__context__
    present = _present()
    for member in present:
        if ending.kind == "failed" and member.closed and member.closed[0].hello.writer in unwound:
            with suppress(OSError):
                member.amend(ending)
    # A script that handles SIGTERM ends by itself, and only Slurm knows that it was told to.
    if first := next((w for m in present if (w := m.output.writer) and (m.role, w.hello.rank) == ("rank", 0)), None):
        ending = slurm.explain(first.hello, ending)
    deadlines = [member.close(endings.ending_of(None) if member.work_done else ending) for member in present]
    for member, deadline in zip(present, deadlines, strict=True):
        member.wait_closed(deadline)
    before_exit([(m.link, m.closed[0].hello) for m in present if m.closed], ending)


cuda.at_first_transfer.append(_watch_sigterm)

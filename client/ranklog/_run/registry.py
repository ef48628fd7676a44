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
    """Return this process's member of the run. It is made if there is none, or if `init()` reopens a finished one.

    If threads race, the first to store its member wins. The others' hold nothing, since they have not opened yet.
    """
    member = members.get(ref.key)
    if member is None:
        member = members.setdefault(ref.key, new_member(ref, joining))
    elif joining and member.finished:
        members[ref.key] = member = new_member(ref, joining)
    if not ref.disabled:
        install_exit_hooks()
        if member.role == "rank":
            watch_run.leave()  # the stand-in run that `ranklog run` gave this rank until now
    torch_compile.tell_torch()  # not to trace into our functions
    return member


def install_exit_hooks() -> None:
    endings.watch(_on_failure, _on_exit)
    if patches.is_on("ray"):
        ray_workers.when_the_function_ends(_on_function_end)
    if schedulers.slurm_job():
        _watch_sigterm()


def _watch_sigterm() -> None:
    if patches.is_on("sigterm") and not launchers.is_data_worker():
        termination.watch(_writers)


def join(ref: RunRef, joining: JoinArgs) -> Member:
    """Enrol, open the spool and greet the daemon. It raises the daemon's refusal, for `init()` and `attach()`."""
    member = enrol(ref, joining)
    member.speak_up((ref, joining.secrets))  # in case it had joined earlier, only to be watched
    others = [other for other in members.values() if other is not member]
    if refusal := member.open_and_handshake():
        del members[ref.key]
        raise refusal
    member.take_over_from(others)
    return member


def _present() -> list[Member]:
    return [member for member in (*members.values(), watch_run.member()) if member and not member.ref.disabled]


def _writers() -> list[tuple[Link, Writer]]:
    writers = ((member.link, member.output.writer or member.first_closed) for member in _present())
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
    present = _present()
    if ending.kind == "failed":
        _fail_runs_finished_during(error, ending, present)
    # A script that handles SIGTERM ends by itself, and only Slurm knows that it was told to.
    if writer := _writer_as_rank_0(present):
        ending = slurm.explain(writer.hello, ending)
    deadlines = [member.close(endings.ending_of(None) if member.work_done else ending) for member in present]
    for member, deadline in zip(present, deadlines, strict=True):
        member.wait_closed(deadline)
    before_exit([(member.link, member.first_closed.hello) for member in present if member.first_closed], ending)


def _fail_runs_finished_during(error: BaseException | None, ending: Ending, present: list[Member]) -> None:
    """A `finish()` in a `finally` could not know that the exception in flight would end the process."""
    unwound: list[str] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        unwound += vars(error).get(UNWOUND, [])
        error = error.__context__
    for member in present:
        if member.first_closed and member.first_closed.hello.writer in unwound:
            with suppress(OSError):
                member.amend(ending)


def _writer_as_rank_0(present: list[Member]) -> Writer | None:
    for member in present:
        writer = member.output.writer
        if writer and member.role == "rank" and writer.hello.rank == 0:
            return writer
    return None


cuda.at_first_transfer.append(_watch_sigterm)

"""The runs that this process takes part in, and how it leaves them all at its exit."""

import contextlib
from collections.abc import Callable

from .._base import torch_compile
from .._contract.protocol import Ending
from . import endings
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


def member_of(ref: RunRef, joining: JoinArgs | None = None) -> Member:
    """Of those that make one at the same moment, the first to finish wins. A member holds nothing until it opens."""
    member = members.get(ref.key)
    if member is None:
        member = members.setdefault(ref.key, new_member(ref, joining))
    elif joining and member.finished:
        members[ref.key] = member = new_member(ref, joining)
    watch_exit()
    torch_compile.tell_torch()
    return member


def watch_exit() -> None:
    endings.watch(_on_failure, _on_exit)


def join(ref: RunRef, joining: JoinArgs) -> None:
    """For `init()` and `attach()`, which raise the daemon's refusal."""
    member = member_of(ref, joining)
    if refusal := member.join([other for other in members.values() if other is not member]):
        del members[ref.key]
        raise refusal


def _on_failure(ending: Ending) -> None:
    for callback in before_the_end:
        callback()
    for member in list(members.values()):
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
    present = [member for member in members.values() if not member.ref.disabled]
    for member in present:
        if ending.kind == "failed" and member.closed and member.closed[0].hello.writer in unwound:
            with contextlib.suppress(OSError):
                member.amend(ending)
    deadlines = [member.close(endings.ending_of(None) if member.work_done else ending) for member in present]
    for member, deadline in zip(present, deadlines, strict=True):
        member.wait_closed(deadline)
    before_exit([(m.link, m.closed[0].hello) for m in present if m.closed], ending)

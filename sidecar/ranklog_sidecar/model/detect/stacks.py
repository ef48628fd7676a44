"""Groups the ranks that stand in one place, and says where that is."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ranklog._contract.views import StackView
from ranklog._contract.vitals import Frame

_STANDARD = re.compile(r"/lib(64)?/python3[\w.]*/(?!site-packages|dist-packages)|^<frozen ")
_PACKAGE = re.compile("/(site|dist)-packages/")
_COLLECTIVE = re.compile(
    r"torch/(distributed/(distributed_c10d|c10d_logger|rendezvous)\.py|autograd/|nn/parallel/distributed\.py)"
)
_COMPILER = re.compile(r"torch/(_dynamo/convert_frame|_inductor/(compile_fx|async_compile)|utils/cpp_extension)\.py")
_UNRECORDED = (
    "send",
    "recv",
    "monitored_barrier",
    "_wait_batch_p2p",
    "_new_process_group_helper",
    "_create_c10d_store",
)
_MOST_WITH_FRAMES = 16


class _Landmarks(NamedTuple):
    """The two frames that say where a stack stands."""

    call: Frame
    """The call that a person would recognise."""
    own: Frame
    """The last line of the user's own code."""


def group(stacks: Mapping[int, tuple[Frame, ...]]) -> list[StackView]:
    """Group the ranks whose stacks are alike, largest group first. Directories may differ between hosts."""
    alike: dict[object, list[int]] = {}
    for rank, frames in sorted(stacks.items()):
        lines = tuple((_file_name(frame), frame.line, frame.function) for frame in frames)
        alike.setdefault(lines, []).append(rank)
    groups = sorted(alike.values(), key=lambda ranks: (-len(ranks), not waits_for_peers(stacks[ranks[0]]), ranks))
    left_bare = range(_MOST_WITH_FRAMES // 2, len(groups) - _MOST_WITH_FRAMES // 2)
    return [
        StackView(tuple(ranks), place(stacks[ranks[0]]), () if number in left_bare else stacks[ranks[0]])
        for number, ranks in enumerate(groups)
    ]


def suspect(groups: Sequence[StackView]) -> int | None:
    """The lowest rank of the odd group out, if there is one."""
    if len(groups) == 1:
        ranks = groups[0].ranks
        return ranks[0] if len(ranks) == 1 else None
    outside = [view for view in groups if view.frames and not waits_for_peers(view.frames)]
    if outside and any(waits_for_peers(view.frames) for view in groups):
        return min(outside, key=lambda view: len(view.ranks)).ranks[0]
    # With nobody seen to wait for another, only being fewer than the rest speaks against a group.
    smallest, *rest = sorted(outside or groups, key=lambda view: len(view.ranks))
    is_tied = any(len(view.ranks) == len(smallest.ranks) for view in rest)
    return None if is_tied else smallest.ranks[0]


def waits_for_peers(frames: Sequence[Frame]) -> bool:
    """Whether a stack ends in a collective. `backward` counts as one, since DDP reduces gradients there."""
    return bool(frames) and _COLLECTIVE.search(frames[-1].file) is not None


def waits_unrecorded(frames: Sequence[Frame]) -> bool:
    """Whether a rank waits for others in a call that gloo's flight recorder leaves out."""
    return bool(frames) and "torch/distributed/" in frames[-1].file and frames[-1].function in _UNRECORDED


def is_compiling(frames: Sequence[Frame]) -> bool:
    """Whether a rank is in torch's compiler, where its main thread may sleep while other processes do the work."""
    return any(_COMPILER.search(frame.file) for frame in frames)


def place(frames: Sequence[Frame]) -> str:
    """The call that a person would recognise, and the last line of the user's own code."""
    if not frames:
        return "with no stack"
    return f"in `{_landmarks(frames).call.function}`, {own_line(frames)}"


def own_line(frames: Sequence[Frame]) -> str:
    own = _landmarks(frames).own
    return f"{_file_name(own)}:{own.line}"


def _landmarks(frames: Sequence[Frame]) -> _Landmarks:
    inwards = [frame for frame in frames if not _STANDARD.search(frame.file)] or list(frames)
    libraries = list(itertools.takewhile(lambda frame: _PACKAGE.search(frame.file), reversed(inwards)))
    public = (frame for frame in libraries[:3] if frame.function[:1] not in "_<")
    call = next(public, inwards[-1])
    callers = inwards[: len(inwards) - len(libraries)]
    return _Landmarks(call, own=callers[-1] if callers else call)


def _file_name(frame: Frame) -> str:
    return frame.file.rpartition("/")[2]

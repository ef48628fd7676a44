"""What a rank tells of its own health. It travels with the heartbeats, and not in the spool."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from .fields import MOST_RANKS, Count, Rank, Seconds, ShortText

MOST_SECTIONS = 64
MOST_LAPS = 48
MOST_FRAMES = 48
MOST_GROUPS = 16
MOST_CALLS = 4
MOST_SPANS = 16
MOST_GPUS = 16


class Lap(NamedTuple):
    """One pass through a timed section."""

    number: Count
    ended: Seconds
    seconds: Seconds


Laps = Annotated[dict[ShortText, Annotated[list[Lap], Meta(max_length=MOST_LAPS)]], Meta(max_length=MOST_SECTIONS)]


class Frame(NamedTuple):
    """One line of a stack."""

    file: ShortText
    line: Count
    function: ShortText


class Call(NamedTuple):
    """One collective, as one rank called it."""

    number: Count
    """Each process group counts its own, so its members' calls of one number belong together."""
    operation: ShortText
    tensors: ShortText = ""
    """Such as `float32[4, 8]`. Empty where ranks may rightly differ."""
    elements: ShortText = ""
    """What must be equal on all members: the tensors without their shapes."""


class RankRange(NamedTuple):
    """The arguments of a `range` of ranks."""

    start: Rank
    stop: Annotated[int, Meta(ge=0, le=MOST_RANKS)]
    step: Annotated[int, Meta(ge=1, le=MOST_RANKS)]


class Wait(Struct, frozen=True, omit_defaults=True):
    """The oldest call of a rank that has not ended."""

    group: ShortText
    call: Call
    members: Annotated[tuple[RankRange, ...], Meta(max_length=MOST_SPANS)]
    """Whom the call needs. Empty if they are too irregular to list."""
    title: ShortText = ""
    """What people call the group. Empty for the whole job."""
    is_pair: bool = False
    """A send or a receive, whose number means nothing to the peer."""
    timeout: Seconds | None = None
    """After this long, torch gives the call up and the job fails."""
    has_started: bool = False
    """On the GPU. Only TORCH_NCCL_ENABLE_TIMING tells."""


class Trace(Struct, frozen=True, omit_defaults=True):
    """The end of a rank's flight record."""

    calls: Annotated[
        dict[ShortText, Annotated[tuple[Call, ...], Meta(max_length=MOST_CALLS)]], Meta(max_length=MOST_GROUPS)
    ] = {}
    """The last ones that have ended, by process group."""
    wait: Wait | None = None
    done: Annotated[dict[ShortText, Count], Meta(max_length=MOST_GROUPS)] = {}
    """By process group, the number up to which its collectives have ended."""


class Stack(Struct, frozen=True, omit_defaults=True):
    """The main thread of a rank that makes no progress."""

    frames: Annotated[tuple[Frame, ...], Meta(max_length=MOST_FRAMES)] = ()
    """The innermost is last."""
    traffic: Count = 0
    """The mebibytes that it has read and written."""
    resting: bool = False
    """No progress is due: its stage is over, or it waits at a prompt."""
    cpu: Seconds = 0.0
    """How long its process, and those that work for it, have computed."""
    traffic_bytes: Count = 0
    """The traffic, exactly. A loop that only takes batches from a loader moves a few at each turn."""
    trace: Trace | None = None
    aborting: bool = False
    """The process has been aborted inside a collective, and has a few seconds left."""
    gpu_work: Count | None = None
    """Set while it waits for its GPU: a count that stands still for as long as it gives the GPU nothing new."""
    set_up_timeout: Seconds | None = None
    """Set while it is in `init_process_group`."""


class Pulse(Struct, frozen=True, omit_defaults=True):
    """How a rank's collectives go. The counts are totals, so a lost heartbeat loses nothing."""

    time: Seconds
    calls: Count
    looks: Count = 0
    waits: Count = 0
    """How often it was looked at, and how often it was then waiting for other ranks."""
    haunt: Frame | None = None
    """The line where it has lately been found most often, when it was not waiting."""


class Gpu(Struct, frozen=True, omit_defaults=True):
    """One that a rank uses."""

    uuid: ShortText
    index: Count
    """As `nvidia-smi` counts, which need not be as CUDA does."""
    name: ShortText = ""
    faults: Annotated[dict[ShortText, ShortText], Meta(max_length=8)] = {}
    """By kind, in words that follow "its GPU"."""


Gpus = Annotated[tuple[Gpu, ...], Meta(max_length=MOST_GPUS)]


class Memory(NamedTuple):
    """In bytes."""

    resident: Count
    """What the process holds."""
    host_free: Count
    host_total: Count
    limit: Count = 0
    """Of its control group, if that is less than the host has."""
    oom_kills: Count = 0
    """How many processes the kernel has killed for lack of memory since it booted."""
    group_used: Count = 0
    """What counts against `limit` and cannot be given back, as the page cache can."""

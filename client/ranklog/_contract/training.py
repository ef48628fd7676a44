"""What a rank tells of its model and its batches, so that the daemon can compare it with its peers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .fields import MOST_RANKS, Count, Rank, ShortText

MOST_PRINTS = 512
MOST_SAMPLES = 1024
SAMPLE = -1
"""In place of a piece's number: some elements from all over the parameter."""

Sync = Literal["synchronised", "outside", "thawed"]
"""A parameter is `outside` the wrapper, or was frozen when the wrapper was made and has `thawed` since."""


class Replicas(Struct, frozen=True, array_like=True):
    """One model on the ranks of one data-parallel group. They all name it alike."""

    name: ShortText
    size: Annotated[int, Meta(ge=2, le=MOST_RANKS)]


class Moment(Struct, frozen=True, array_like=True):
    """Looks are compared only if all three are equal, so ranks that are out of step are never compared."""

    forwards: Count
    """Those through the wrapper that lead to an exchange of gradients."""
    bare_steps: Count
    """Optimizer steps with no such forward before them. It is 0 for a look that a forward has called for."""
    collectives: Count


class Print(Struct, frozen=True, array_like=True):
    """The sum of the bits of a part of one parameter."""

    parameter: ShortText
    piece: Annotated[int, Meta(ge=SAMPLE, le=2**40)]
    bits: int
    sync: Sync = "synchronised"


class Look(Struct, tag="look"):
    """One rank's replica at one moment."""

    replicas: Replicas
    rank: Rank
    moment: Moment
    steps: Count
    """How many its optimizer had taken."""
    prints: Annotated[list[Print], Meta(max_length=MOST_PRINTS)]
    """In the model's order."""
    is_bypassed: bool = False
    has_local_step: bool = False
    """An optimizer step has followed `no_sync` alone."""
    rate: float | None = None
    gradients: int | None = None
    """A print of some of them, just before the step."""


class Shard(Struct, frozen=True):
    """The settings of a `DistributedSampler`."""

    identity: Count
    """Tells it from the process's other samplers."""
    rank: int
    count: int
    shuffles: bool
    seed: ShortText
    epoch: ShortText


class Pass(Struct, tag="pass"):
    """The first samples that one rank has trained on, in one pass over a loader."""

    replicas: Replicas
    rank: Rank
    dataset: ShortText
    line: ShortText
    number: Count
    """Among the passes from that line that have trained this model."""
    indices: Annotated[list[int], Meta(max_length=MOST_SAMPLES)]
    """For a stream, the samples' places in it."""
    prints: Annotated[list[int], Meta(max_length=MOST_SAMPLES)]
    length: Count | None = None
    """The dataset's. A stream has none."""
    shard: Shard | None = None
    draws_again: bool = False
    """Its sampler draws with replacement, so ranks are meant to overlap."""
    may_share: bool = False
    """Another process group joins some of these ranks, so they may split one batch between them."""


Evidence = Look | Pass

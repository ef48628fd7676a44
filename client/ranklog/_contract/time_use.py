"""Where a rank's time goes, and what a report makes of that."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from .fields import Count, Seconds
from .vitals import Frame

Use = Literal[
    "startup", "training", "data", "waiting", "checkpoint", "evaluation", "compile", "stalled", "redone", "other"
]
MOST_PLACES = 8
MOST_GAPS = 16


class Place(NamedTuple):
    """A line of the user's code, and the seconds of one use that were spent in it."""

    use: Use
    frame: Frame
    seconds: Seconds


class Interval(Struct, omit_defaults=True):
    """A stretch of one rank's time. Whatever its stack does not explain counts as `training` here."""

    began: Seconds
    ended: Seconds
    seconds: dict[Use, Seconds]
    places: Annotated[list[Place], Meta(max_length=MOST_PLACES)] = []
    steps: Count = 0
    first_step: Seconds = 0.0
    last_step: Seconds = 0.0
    """How many optimizer steps ended in it, and when the first and the last of them did."""
    gaps: Annotated[list[tuple[Seconds, Seconds]], Meta(max_length=MOST_GAPS)] = []
    """The pauses between two steps that were far longer than usual. One may have begun earlier."""
    gpu_busy: Annotated[float, Meta(ge=0, le=1)] | None = None
    has_workers: bool = False
    """Its batches came from a loader's worker processes."""


class HostShare(Struct):
    """One host's part in a run."""

    share: float
    """Of the time of all ranks together."""
    gpu_hours: float
    seconds: dict[str, float]
    """For its mean rank."""
    failures: int = 0
    slowness: int = 0
    """How often one of its ranks was named as the cause of a failure or a hang, and as slow."""


class Report(Struct):
    """Where a run's time has gone, over all its attempts."""

    running_time: float
    ended: float
    """When its last attempt did, or its newest record was made."""
    seconds: dict[str, float]
    """For the mean rank. They add up to the running time."""
    rank_hours: float
    gpu_hours: float
    hosts: dict[str, HostShare]
    verdict: str
    is_measured: bool = True
    """False if no rank has told of its time. Only stalls and restarts are known then."""

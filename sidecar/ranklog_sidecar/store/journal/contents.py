"""What a journal holds, beside its state, writers and points. These are stored: never rename or remove a field."""

from typing import NamedTuple

from msgspec import Struct

from ranklog._contract.records import Console, Files, Record, RowValue, System

FIRST_STEP = -(2**62)
LAST_STEP = 2**62


class Series(Struct):
    """One key of the run."""

    id: int
    key: str
    closed_to: int = FIRST_STEP
    """No row lies beyond this step."""
    attempt: int = 0
    step: int = FIRST_STEP
    """The highest step in the newest attempt that logged the key."""

    @property
    def has_values(self) -> bool:
        return self.attempt > 0


def wide(series: int) -> int:
    """The number under which the outline keeps a series' wide spans."""
    return -series


class OpenStep(Struct):
    """A step whose cells still wait for ranks."""

    step: int
    opened: float
    attempt: int
    cells: dict[tuple[str, ...], int]
    """Disjoint sets of keys, each with a bit for every rank that has contributed to them."""


class WaitingCalls(Record, tag=100):
    """Many calls that wait together to learn their rows. `serial` and `time` are the first one's."""

    keys: tuple[str, ...]
    counted: bool
    numbers: bytes
    whole: bytes

    def __post_init__(self) -> None:
        count, rest = divmod(len(self.numbers), 8 * (4 + len(self.keys)))
        if rest or not count or not self.keys or len(self.whole) not in (0, count * len(self.keys)):
            raise ValueError("its numbers do not fit its keys")


class Entry(NamedTuple):
    """One item of the export log: the values that closed together at one step. Numbers start at 1."""

    number: int
    step: int
    time: float
    queued: float
    data: dict[str, RowValue]
    axes: dict[str, int | float] | None = None
    """The step metrics to plot them against, where `data` does not hold those. They are no values of this step."""
    runtime: float = 0.0
    """How long the job had run by then. It is not stored; an exporter fills it in."""
    counted: bool = False
    """Its step only counts a script's rows. An exporter fills this in too, and the next."""
    attempt: int = 1
    revises: bool = False
    """Its row has been sent under a lower step."""


class StoredFiles(NamedTuple):
    """A file or an artifact whose content has arrived."""

    number: int
    rank: int
    contested: bool
    """Another rank logged other content under this name first."""
    record: Files


class Observation(NamedTuple):
    """A line of a rank's console, or a sample of a node's load."""

    number: int
    rank: int
    host: str
    record: Console | System

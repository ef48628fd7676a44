"""What the daemon knows of one writer. Journals store it: never rename or remove a field."""

from msgspec import Struct

from ranklog._contract.protocol import Ending, Hello, Status
from ranklog._contract.vitals import Gpu, Memory

from .pace import Pace
from .timeline import Timeline


class RowPosition(Struct):
    """Where a writer stands in a run of whole rows."""

    own: int
    step: int
    """Its last record's step by its own count, and in the run."""
    first: int = -(2**62)
    """The step of its first record."""
    row: dict[str, int] = {}
    """Where each key of that own step went."""
    last: dict[str, int] = {}
    """Each key's last row: for rank 0 its own, and for another rank the one that it joined."""
    ahead: dict[str, int] = {}
    """How many of each key's values could not wait for rank 0's."""
    alone: dict[str, int] = {}
    """The last row of each key's values that joined none of rank 0's."""
    counts: bool = False
    """It has logged with no step."""


class Hang(Struct, frozen=True):
    """A stall that had not cleared, as its alert tells it."""

    rank: int | None
    message: str


class Writer(Struct):
    """One process's stream into the run: how far it has come, and when it was last heard."""

    number: int
    hello: Hello
    position: int = 0
    status: Status = Status()
    step: int | None = None
    last_time: float = 0.0
    """Of its last record, by its own clock."""
    refused: dict[str, int] = {}
    """What the daemon dropped, by reason."""
    console_bytes: int = 0
    lost: bool = False
    """Silent for so long that it counts as dead, until it speaks again."""
    heard: float = 0.0
    caught_up: float = 0.0
    progressed: float = 0.0
    """When its last value or lap arrived."""
    pace: Pace = Pace()
    timers: dict[str, float] = {}
    records: int | None = None
    """How many have arrived; None if it began under a daemon that did not count."""
    serials: int = 0
    """One more than the highest serial number among them."""
    place: RowPosition | None = None
    next_step: int = 0
    """By its own count, the rows before this one are committed, and have arrived."""
    memory: Memory | None = None
    gpus: tuple[Gpu, ...] = ()
    waiting: Timeline | None = None
    hang: Hang | None = None
    """Set on one rank of a job that stands still. If the job ends so, this is the cause."""
    is_movable: bool = False
    """The journal knows which of its steps were counted. Up to format 3 it did not."""
    refused_keys: dict[str, list[str]] = {}
    """The first of those that `refused` counts."""

    @property
    def ending(self) -> Ending | None:
        if self.status.ending is None and self.lost:
            return Ending("vanished", max(self.last_time, self.heard), estimated=True)
        return self.status.ending

    @property
    def has_logged(self) -> bool:
        return self.step is not None or self.place is not None

    @property
    def whole_to(self) -> int | None:
        """The last row to which it will add nothing."""
        if self.place is None:
            return None
        has_committed_its_last_row = self.next_step > self.place.own
        return self.place.step if has_committed_its_last_row else self.place.step - 1

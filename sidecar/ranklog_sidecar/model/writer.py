"""What the daemon knows of one writer. Journals store it: never rename or remove a field."""

from msgspec import Struct

from ranklog._contract.protocol import Ending, Hello, Status

from .pace import Pace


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

    @property
    def ending(self) -> Ending | None:
        if self.status.ending is None and self.lost:
            return Ending("vanished", max(self.last_time, self.heard), estimated=True)
        return self.status.ending

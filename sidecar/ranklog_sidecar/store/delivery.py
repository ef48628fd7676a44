"""progress.json: how far a run has come at one of its destinations.

The process that sends to it writes this file, and the supervisor does when none runs.
"""

from typing import TypeVar

import msgspec

from ranklog._base import write_private
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination
from ranklog._contract.views import BackendView, LeftOut

from . import checked_json
from .journal import Ancestor, RunState
from .ledger import THINNED, Ledger
from .runs import RunDir

Kind = TypeVar("Kind", bound="Delivery")


class Delivery(msgspec.Struct):
    """What a backend's progress and that of notifications have in common."""

    journal: str
    destination: Destination
    position: int = 0
    """It is proven to have all up to this one: an entry of the export log, or an alert."""
    closed: tuple[int, bool] | None = None
    """The revision that was delivered whole, and whether with its verdict."""
    backend: str = ""
    """The destination's name."""
    url: str | None = None
    error: str | None = None
    held_up: str | None = None
    """What waits beside the metrics, and why."""
    queued: bool = False
    """It waits for one of the daemon's exporters, or for a person."""
    stuck: bool = False
    """The error stands until a person acts on it."""
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    last_refusal: str | None = None
    is_counted: bool = False
    """The ledger was kept from the run's first entry on. A release that had none left things out in silence."""
    earlier_thinned: int = msgspec.field(default=0, name="thinned")
    earlier_rejected: int = msgspec.field(default=0, name="rejected")
    """The two counts of a release that had no ledger. They move into it when the file is read."""

    def __post_init__(self) -> None:
        for reason, count in ((THINNED, self.earlier_thinned), ("the backend refused them", self.earlier_rejected)):
            if count:
                self.ledger.tally(reason).add_values(count, first=1, last=self.position)
        self.earlier_thinned = self.earlier_rejected = 0

    @property
    def reached(self) -> tuple[int, ...]:
        """Of two for the same run, the greater has come further."""
        return (self.position,)

    @property
    def rejected(self) -> int:
        return sum(tally.total for tally in self.ledger.tallies.values())

    @property
    def is_failing(self) -> bool:
        return bool(self.error) and not self.queued

    def is_uploading(self, state: RunState) -> bool:
        return False

    def is_outdated(self, state: RunState) -> bool:
        """Whether a new attempt or `ranklog sync` has switched this destination offline, or chosen another."""
        return state.spec.destinations.get(self.backend, self.destination) != self.destination

    def is_done(self, state: RunState) -> bool:
        return self.closed == (state.counts.revision, state.settled) and (state.settled or state.snapshot)

    def pending(self, state: RunState) -> int:
        raise NotImplementedError

    def inherited(self: Kind, ancestor: Ancestor, journal: str) -> Kind:
        """For a journal that goes on from a copy. What was sent beyond the copy is lost to it."""
        raise NotImplementedError

    def only_in_journal(self, state: RunState) -> list[LeftOut]:
        return self.ledger.views()

    def view(self, state: RunState) -> BackendView:
        if self.is_done(state):
            name = "delivered"
        elif self.error or self.held_up:
            name = "waiting" if self.queued else "retrying"
        else:
            name = "sending" if self.url and not self.destination.offline else "waiting"
        return BackendView(
            state=name,
            pending=self.pending(state),
            error=self.error or self.held_up,
            url=self.url,
            offline=self.destination.offline,
            sent=self.position,
            last_refusal=self.last_refusal,
            stuck=self.stuck,
            only_in_journal=self.only_in_journal(state),
        )

    def save(self, run: RunDir) -> None:
        run.backend(self.backend).mkdir(mode=0o700, exist_ok=True)
        write_private(run.backend(self.backend) / "progress.json", checked_json.encode(self), durable=True)

    @classmethod
    def load(cls: type[Kind], run: RunDir, state: RunState, name: BackendName) -> Kind:
        """Progress towards another destination, or of another journal, counts for nothing."""
        fresh = cls(state.uid, state.spec.destinations[name], backend=name, is_counted=True)
        try:
            found = checked_json.decode((run.backend(name) / "progress.json").read_bytes(), cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return fresh
        found.backend = name
        if ancestor := state.ancestor(found.journal):
            found = found.inherited(ancestor, state.uid)
        return found if (found.journal, found.destination) == (fresh.journal, fresh.destination) else fresh

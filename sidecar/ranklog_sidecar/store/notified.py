"""What a person has been told of a run."""

import msgspec

from .delivery import Delivery
from .journal import Ancestor, RunState


class Told(msgspec.Struct, omit_defaults=True):
    """What decides whether the next message is sent."""

    times: list[float] = []
    held_back: int = 0
    non_finite: int = 0
    failure: int = 0
    """These two are the attempts that they were told of last."""


class Notified(Delivery):
    """Notifications carry only alerts and the verdict."""

    position: int = msgspec.field(default=0, name="alerts")
    told: Told = msgspec.field(default_factory=Told, name="notified")

    def refuse(self, why: str) -> None:
        """It is saved together with the position that the caller moves."""
        tally = self.ledger.tally(why)
        tally.others.add(str(len(tally.others)))
        self.last_refusal = why

    def is_done(self, state: RunState) -> bool:
        """A run that has been resumed offline sends none."""
        return self.destination.offline or super().is_done(state)

    def pending(self, state: RunState) -> int:
        return 0 if self.destination.offline else max(0, state.counts.raised - self.position)

    def inherited(self, ancestor: Ancestor, journal: str) -> "Notified":
        return Notified(
            journal,
            self.destination,
            position=min(self.position, ancestor.raised),
            backend=self.backend,
            ledger=self.ledger,
            last_refusal=self.last_refusal,
            is_counted=self.is_counted,
            told=self.told,
        )

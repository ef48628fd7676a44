"""How far a run has come at one backend."""

from typing import NamedTuple

import msgspec
from msgspec import structs

from ranklog._backends import installed
from ranklog._contract.views import BackendView, LeftOut

from .delivery import Delivery
from .journal import Ancestor, RunState
from .ledger import THINNED
from .runs import RunDir

_MOST_RECEIPTS = 200


class Proven(NamedTuple):
    """How many entries and files a backend had when it last closed the run. Their uploads are proven too."""

    entries: int
    files: int


class Progress(Delivery):
    """Its `position` is an entry of the export log."""

    throttled_since: float | None = None
    throttled_last: float = 0.0
    suspect: int = 0
    """The vendor refused something up to this entry; it is searched for by halves."""
    window: int = 0
    skipped_to: int = 0
    files: int = 0
    files_held: int = 0
    """The backend is proven to hold the large content of the saves up to this one."""
    gives_files_back: bool = False
    """It has let a plain file be downloaded, so one that is evicted can be saved before the job writes over it."""
    observations: int = msgspec.field(default=0, name="notes")
    alerts: int = 0
    proven: Proven = msgspec.field(default=Proven(0, 0), name="sealed")
    media: int | None = None
    """The entry up to which media has arrived. None where it travels with its row."""
    bare: int = 0
    """An entry that is tried without its media."""
    unexplained: int = 0
    """How often in a row the vendor refused an upload for which no row was to blame."""

    receipts: dict[int, str] = {}
    """The backend's own ids for the latest artifacts, by their numbers in the journal."""

    @property
    def whole_to(self) -> int:
        return self.position if self.media is None else min(self.position, self.media)

    @property
    def files_confirmed(self) -> int:
        return min(self.files, max(self.files_held, self.proven.files))

    @property
    def thinned(self) -> int:
        tally = self.ledger.tallies.get(THINNED)
        return tally.values if tally else 0

    @property
    def rejected(self) -> int:
        """All else that is left out."""
        return super().rejected - self.thinned

    @property
    def reached(self) -> tuple[int, ...]:
        return self.position, self.alerts, self.files

    @property
    def is_failing(self) -> bool:
        """Not a vendor that throttles, since new exporters would only ask more of it."""
        return super().is_failing and not self.throttled_since

    def is_uploading(self, state: RunState) -> bool:
        return self.files < state.counts.files and not (self.error or self.held_up)

    def note_receipt(self, number: int, id: str) -> None:
        self.receipts = dict([*self.receipts.items(), (number, id)][-_MOST_RECEIPTS:])

    def only_in_journal(self, state: RunState) -> list[LeftOut]:
        found = super().only_in_journal(state)
        if state.gaps.incomplete and state.settled:
            reason = "some ranks never logged their parts, so there is no row"
            found.append(LeftOut(reason, values=state.gaps.incomplete, example=state.gaps.incomplete_key))
        return found

    def pending(self, state: RunState) -> int:
        return max(0, state.counts.entries - self.whole_to) + max(0, state.counts.files - self.files)

    def view(self, state: RunState) -> BackendView:
        backend = installed.find(self.backend)
        changes = backend.changes(state.spec) if backend else []
        return structs.replace(super().view(state), thinned=self.thinned, changes=changes)

    @classmethod
    def of_backends(cls, run: RunDir, state: RunState) -> list["Progress"]:
        """What each of the run's backends has last saved."""
        return [cls.load(run, state, name) for name in state.spec.backends]

    def inherited(self, ancestor: Ancestor, journal: str) -> "Progress":
        position = min(self.position, ancestor.entries)
        files = min(self.files, ancestor.files)
        return Progress(
            journal,
            self.destination,
            position=position,
            backend=self.backend,
            url=self.url,
            ledger=self.ledger.up_to(entries=ancestor.entries, files=ancestor.files),
            last_refusal=self.last_refusal,
            is_counted=self.is_counted,
            skipped_to=position,
            files=files,
            files_held=min(self.files_held, files),
            gives_files_back=self.gives_files_back,
            observations=min(self.observations, ancestor.observations),
            alerts=min(self.alerts, ancestor.raised),
            proven=Proven(min(self.proven.entries, position), min(self.proven.files, files)),
            media=None if self.media is None else min(self.media, ancestor.entries),
        )

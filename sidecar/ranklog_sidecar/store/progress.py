"""How far one backend has come. The exporter writes this file, and the supervisor does when none runs."""

import msgspec

from ranklog._backends import installed
from ranklog._base import write_private
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import NOTIFY, Destination
from ranklog._contract.views import BackendView, LeftOut

from . import checked_json
from .journal import Ancestor, RunState
from .ledger import THINNED, Ledger
from .runs import RunDir

_MOST_RECEIPTS = 200


class Notified(msgspec.Struct, omit_defaults=True):
    """What a person has been told."""

    times: list[float] = []
    held_back: int = 0
    non_finite: int = 0
    failure: int = 0
    """These two are the attempts that they were told of last."""


class Progress(msgspec.Struct):
    """The content of progress.json."""

    journal: str
    destination: Destination
    position: int = 0
    """The vendor is proven to hold the export log up to this entry."""
    closed: tuple[int, bool] | None = None
    """The revision that was delivered whole, and whether with its verdict."""
    error: str | None = None
    queued: bool = False
    """It waits for one of the daemon's exporters, or for a person."""
    url: str | None = None
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    last_refusal: str | None = None
    throttled_since: float | None = None
    throttled_last: float = 0.0
    suspect: int = 0
    """The vendor refused something up to this entry; it is searched for by halves."""
    window: int = 0
    skipped_to: int = 0
    files: int = 0
    files_held: int = 0
    """The backend is proven to hold the large content of the saves up to this one."""
    observations: int = msgspec.field(default=0, name="notes")
    alerts: int = 0
    proven: tuple[int, int] = msgspec.field(default=(0, 0), name="sealed")
    """The entries and files as of the last close, up to which uploads are proven too."""
    backend: str = ""
    stuck: bool = False
    """The error stands until a person acts on it."""
    held_up: str | None = None
    """What waits beside the metrics, and why."""
    media: int | None = None
    """The entry up to which media has arrived. None where it travels with its row."""
    bare: int = 0
    """An entry that is tried without its media."""
    unexplained: int = 0
    """How often in a row the vendor refused an upload for which no row was to blame."""

    receipts: dict[int, str] = {}
    """The backend's own ids for the latest artifacts, by their numbers in the journal."""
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
    def whole_to(self) -> int:
        return self.position if self.media is None else min(self.position, self.media)

    @property
    def files_confirmed(self) -> int:
        return min(self.files, max(self.files_held, self.proven[1]))

    @property
    def thinned(self) -> int:
        return tally.values if (tally := self.ledger.tallies.get(THINNED)) else 0

    @property
    def rejected(self) -> int:
        """All else that is left out."""
        return sum(tally.total for tally in self.ledger.tallies.values()) - self.thinned

    def note_receipt(self, number: int, id: str) -> None:
        self.receipts = dict([*self.receipts.items(), (number, id)][-_MOST_RECEIPTS:])

    def only_in_journal(self, state: RunState) -> list[LeftOut]:
        found = self.ledger.views()
        if state.gaps.incomplete and state.settled:
            reason = "some ranks never logged their parts, so there is no row"
            found.append(LeftOut(reason, values=state.gaps.incomplete, example=state.gaps.incomplete_key))
        return found

    def is_done(self, state: RunState) -> bool:
        return self.closed == (state.counts.revision, state.settled) and (state.settled or state.snapshot)

    def pending(self, state: RunState) -> int:
        return max(0, state.counts.entries - self.whole_to) + max(0, state.counts.files - self.files)

    def has_news(self, state: RunState) -> bool:
        """Whether it needs a process now, given that it is not done. An exporter stays for as long as its run."""
        return True

    def view(self, state: RunState) -> BackendView:
        if self.is_done(state):
            name = "delivered"
        elif self.error or self.held_up:
            name = "waiting" if self.queued else "retrying"
        else:
            name = "sending" if self.url and not self.destination.offline else "waiting"
        changes = backend.changes(state.spec) if (backend := installed.find(self.backend)) else []
        return BackendView(
            state=name,
            pending=self.pending(state),
            error=self.error or self.held_up,
            url=self.url,
            offline=self.destination.offline,
            sent=self.position,
            thinned=self.thinned,
            last_refusal=self.last_refusal,
            changes=changes,
            stuck=self.stuck,
            only_in_journal=self.only_in_journal(state),
        )


class NotifyProgress(Progress):
    """The same file for notifications, which carry only alerts and the verdict."""

    notified: Notified = msgspec.field(default_factory=Notified)

    def refuse(self, why: str) -> None:
        """It is saved together with the mark that the caller moves."""
        tally = self.ledger.tally(why)
        tally.others.add(str(len(tally.others)))
        self.last_refusal = why

    def only_in_journal(self, state: RunState) -> list[LeftOut]:
        return self.ledger.views()

    def pending(self, state: RunState) -> int:
        return max(0, state.counts.raised - self.alerts)

    def has_news(self, state: RunState) -> bool:
        return self.pending(state) > 0 or state.is_last_word


def load(run: RunDir, state: RunState, backend: BackendName) -> Progress:
    """Progress towards another destination, or of another journal, counts for nothing."""
    kind = NotifyProgress if backend == NOTIFY else Progress
    fresh = kind(state.uid, state.spec.destinations[backend], backend=backend, is_counted=True)
    try:
        found = checked_json.decode((run.backend(backend) / "progress.json").read_bytes(), kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return fresh
    found.backend = backend
    if ancestor := state.ancestor(found.journal):
        found = _inherited(found, ancestor, state.uid)
    return found if (found.journal, found.destination) == (fresh.journal, fresh.destination) else fresh


def undelivered(run: RunDir, state: RunState) -> list[BackendName]:
    return [name for name in state.spec.destinations if not load(run, state, name).is_done(state)]


def _inherited(old: Progress, ancestor: Ancestor, journal: str) -> Progress:
    """What the backend got beyond the copy is lost to this journal, whose own entries take those numbers."""
    position, files = min(old.position, ancestor.entries), min(old.files, ancestor.files)
    inherited = type(old)(
        journal,
        old.destination,
        position,
        url=old.url,
        ledger=old.ledger.up_to(entries=ancestor.entries, files=ancestor.files),
        last_refusal=old.last_refusal,
        skipped_to=position,
        files=files,
        files_held=min(old.files_held, files),
        observations=min(old.observations, ancestor.observations),
        alerts=min(old.alerts, ancestor.raised),
        proven=(min(old.proven[0], position), min(old.proven[1], files)),
        backend=old.backend,
        is_counted=old.is_counted,
        media=None if old.media is None else min(old.media, ancestor.entries),
    )
    if isinstance(old, NotifyProgress) and isinstance(inherited, NotifyProgress):
        inherited.notified = old.notified
    return inherited


def save(run: RunDir, backend: str, progress: Progress) -> None:
    run.backend(backend).mkdir(mode=0o700, exist_ok=True)
    write_private(run.backend(backend) / "progress.json", checked_json.encode(progress), durable=True)

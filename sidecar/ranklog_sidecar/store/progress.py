"""How far one backend has come. The exporter writes this file, and the supervisor does when none runs."""

import msgspec

from ranklog._backends import installed
from ranklog._base import write_private
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination
from ranklog._contract.views import BackendView

from .journal import Ancestor, RunState
from .runs import RunDir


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
    thinned: int = 0
    rejected: int = 0
    last_refusal: str | None = None
    throttled_since: float | None = None
    throttled_last: float = 0.0
    suspect: int = 0
    """The vendor refused something up to this entry; it is searched for by halves."""
    window: int = 0
    skipped_to: int = 0
    files: int = 0
    notes: int = 0
    alerts: int = 0
    sealed: tuple[int, int] = (0, 0)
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

    notified: Notified = msgspec.field(default_factory=Notified)

    @property
    def whole_to(self) -> int:
        return self.position if self.media is None else min(self.position, self.media)

    def refuse(self, why: str, values: int = 1) -> None:
        self.rejected += values
        self.last_refusal = why

    def is_done(self, state: RunState) -> bool:
        return self.closed == (state.revision, state.settled) and (state.settled or state.snapshot)

    def view(self, state: RunState) -> BackendView:
        if self.is_done(state):
            name = "delivered"
        elif self.error or self.held_up:
            name = "waiting" if self.queued else "retrying"
        else:
            name = "sending" if self.url and not self.destination.offline else "waiting"
        pending = max(0, state.entries - self.whole_to) + max(0, state.files - self.files)
        pending = max(0, state.raised - self.alerts) if installed.only_alerts(self.backend) else pending
        changes = backend.changes(state.spec) if (backend := installed.find(self.backend)) else []
        counts = self.position, self.thinned, self.last_refusal
        error, offline = self.error or self.held_up, self.destination.offline
        return BackendView(name, pending, error, self.url, offline, *counts, changes, self.stuck)


def load(run: RunDir, state: RunState, backend: BackendName) -> Progress:
    """Progress towards another destination, or of another journal, counts for nothing."""
    fresh = Progress(state.uid, state.spec.backends[backend], backend=backend)
    try:
        found = msgspec.json.decode((run.backend(backend) / "progress.json").read_bytes(), type=Progress)
    except (FileNotFoundError, msgspec.DecodeError):
        return fresh
    found.backend = backend
    if ancestor := state.ancestor(found.journal):
        found = _inherited(found, ancestor, state.uid)
    return found if (found.journal, found.destination) == (fresh.journal, fresh.destination) else fresh


def undelivered(run: RunDir, state: RunState) -> list[BackendName]:
    return [name for name in state.spec.backends if not load(run, state, name).is_done(state)]


def _inherited(old: Progress, ancestor: Ancestor, journal: str) -> Progress:
    """What the backend got beyond the copy is lost to this journal, whose own entries take those numbers."""
    position, files = min(old.position, ancestor.entries), min(old.files, ancestor.files)
    return Progress(
        journal,
        old.destination,
        position,
        url=old.url,
        thinned=old.thinned,
        rejected=old.rejected,
        last_refusal=old.last_refusal,
        skipped_to=position,
        files=files,
        notes=min(old.notes, ancestor.notes),
        alerts=min(old.alerts, ancestor.raised),
        sealed=(min(old.sealed[0], position), min(old.sealed[1], files)),
        backend=old.backend,
        notified=old.notified,
        media=None if old.media is None else min(old.media, ancestor.entries),
    )


def save(run: RunDir, backend: str, progress: Progress) -> None:
    run.backend(backend).mkdir(mode=0o700, exist_ok=True)
    write_private(run.backend(backend) / "progress.json", msgspec.json.encode(progress), durable=True)

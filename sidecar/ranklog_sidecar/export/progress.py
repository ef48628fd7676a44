"""How far one backend has come. The exporter writes this file, and the supervisor does when none runs."""

from __future__ import annotations

import msgspec

from ranklog._home import write_private
from ranklog._protocol import BackendName, Destination
from ranklog._views import BackendView

from ..journal import RunState
from ..store import RunDir


class Progress(msgspec.Struct):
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

    def is_done(self, state: RunState) -> bool:
        return self.closed == (state.revision, state.settled) and (state.settled or state.snapshot)

    def view(self, state: RunState) -> BackendView:
        if self.is_done(state):
            name = "delivered"
        elif self.error:
            name = "waiting" if self.queued else "retrying"
        else:
            name = "sending" if self.url and not self.destination.offline else "waiting"
        pending = max(0, state.entries - self.position) + max(0, state.files - self.files)
        return BackendView(
            name,
            pending,
            self.error,
            self.url,
            self.destination.offline,
            self.position,
            self.thinned,
            self.last_refusal,
        )


def load(run: RunDir, state: RunState, backend: BackendName) -> Progress:
    """Progress towards another destination, or of another journal, counts for nothing."""
    fresh = Progress(state.uid, state.spec.backends[backend])
    try:
        found = msgspec.json.decode((run.backend(backend) / "progress.json").read_bytes(), type=Progress)
    except (FileNotFoundError, msgspec.DecodeError):
        return fresh
    return found if (found.journal, found.destination) == (fresh.journal, fresh.destination) else fresh


def save(run: RunDir, backend: str, progress: Progress) -> None:
    run.backend(backend).mkdir(mode=0o700, exist_ok=True)
    write_private(run.backend(backend) / "progress.json", msgspec.json.encode(progress), durable=True)

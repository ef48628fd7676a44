"""What an exporter needs of a vendor."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from ranklog._protocol import BackendName, Destination, RunSpec
from ranklog._views import Failure

from ..blobs import Blobs
from ..journal import Entry, Note, StoredFiles

STOP_MARK = "stop"
SEARCHING = 3
"""The exit code by which an exporter asks to be started again at once."""
STUCK = 4
"""The exit code by which it asks not to be started again until a person has acted."""
REFUSALS = 400, 413, 422
"""The statuses that blame what was sent."""


class Job(Struct):
    """What the supervisor tells an exporter, on its standard input: a key must not be in argv."""

    run: str
    backend: BackendName
    key: str | None
    timeout: float
    thin_after: float
    destination: Destination | None = None
    """Where the key may go. A daemon that was started before an upgrade does not say."""


@dataclass(frozen=True)
class Target:
    spec: RunSpec
    destination: Destination
    user: str
    journal: str
    environment: dict[str, Any]
    blobs: Blobs
    directory: Path
    """An empty directory for the SDK's files."""
    timeout: float
    ends: bool
    """False for a snapshot of a run that goes on elsewhere."""
    key: str | None = field(repr=False)
    known_url: str | None
    """Where earlier exporters have put the run."""
    begun: bool

    @property
    def id(self) -> str:
        return self.destination.id or self.spec.id

    @property
    def project(self) -> str:
        return self.destination.project or self.spec.project


@dataclass(frozen=True)
class Description:
    """All of a run but its history. Sending it twice does no harm."""

    spec: RunSpec
    config: dict[str, Any]
    latest: dict[str, Any]
    summary: dict[str, Any]
    """What the user chose in place of last values, and ranklog's own notes."""
    environment: dict[str, Any]
    axes: dict[str, str]
    """The key to plot each pattern against."""
    position: int
    """The vendor holds the export log up to this entry, with its media."""


@dataclass(frozen=True)
class Outcome:
    state: str
    failure: Failure | None
    runtime: float


@dataclass(frozen=True)
class Announcement:
    """New alerts of one kind, as one message."""

    kind: str
    text: str
    step: int | None


class VendorError(Exception):
    """The vendor did not take something. The exporter ends, and a new one asks where the vendor stands."""


class BusyError(VendorError):
    """The same call may be made again."""

    def __init__(self, message: str, *, throttled: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.throttled = throttled
        self.retry_after = retry_after


class RejectedError(VendorError):
    """The vendor takes requests, but refuses something among the unconfirmed entries."""

    def __init__(self, message: str, *, can_go_on: bool) -> None:
        super().__init__(message)
        self.can_go_on = can_go_on


class StuckError(VendorError):
    """The vendor will never take the run under this id, project or owner."""


class Backend(Protocol):
    """`describe`, `annotate`, `announce` and `upload` are called on threads of their own, and again after an error."""

    window: int
    """How many values one `send` should carry."""
    longest_pause: float
    """Between two pages of a live run."""
    url: str | None
    confirmed: int
    """The last entry that is proven to have arrived."""
    refusals: deque[str]
    """Why, for each thing beside the metrics that the vendor will never take. The exporter empties it."""
    held_up: str | None
    """What has failed beside the metrics, and is tried again once they are through."""

    def open(self, known: int) -> int:
        """Return the last entry that the vendor holds; `known` is the last that was confirmed here."""

    def send(self, entries: Sequence[Entry]) -> None: ...

    def check(self) -> None:
        """Bring `confirmed` up to date. Raises BusyError while the SDK is retrying."""

    def describe(self, description: Description) -> None: ...

    def annotate(self, notes: Sequence[Note]) -> None: ...

    def announce(self, news: Announcement) -> None: ...

    def upload(self, item: StoredFiles) -> None: ...

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        """An earlier exporter sent these and never closed. Send again any content that it may not have uploaded."""

    def close(self, outcome: Outcome | None) -> None:
        """Return only when all that was sent has arrived. With no outcome, the run goes on elsewhere.

        After a BusyError it may be called again.
        """


@runtime_checkable
class Direct(Protocol):
    """A backend whose every call waits for the vendor's answer. Its rows come without their media."""

    def attach(self, entry: Entry) -> None:
        """Send one entry's media."""


def back_off(failures: int, longest: float) -> float:
    """Exponential, with jitter so that a lab's runs do not return to a recovering vendor together."""
    return min(longest, 0.5 * 1.5 ** min(failures, 30)) * random.uniform(0.5, 1.0)


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, VendorError) else f"{type(error).__name__}: {error}"


def explain_status(vendor: str, status: int) -> str:
    hint = {
        401: "the API key was refused; set the right one and run `ranklog sync`",
        403: "the API key has no access to this project; fix that and run `ranklog sync`",
        429: "its rate limit is reached",
    }.get(status, "its service is in trouble" if status >= 500 else "it refused the request")
    return f"{vendor} answered {status}: {hint}"

"""What an exporter needs of a backend."""

import shlex
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ranklog._contract.protocol import Destination, RunSpec
from ranklog._contract.views import Failure

from ..store import LOCAL, Blobs
from ..store.journal import Entry, Observation, StoredFiles
from .reading import ReadBack

STOP_MARK = "stop"
"""Beside the progress file, it asks the job to stop."""
REFUSALS = 400, 413, 422
"""The statuses that blame what was sent."""
DAMAGED = "its stored content is damaged"
"""The reason for leaving something out when `Blobs.checked` raises."""


def _no_entries(after: int = 0) -> Generator[Entry]:
    yield from ()


@dataclass(frozen=True)
class Target:
    """The run to send, where to, and with which key."""

    spec: RunSpec
    destination: Destination
    user: str
    journal: str
    """Tells this journal from any other with the same run id. Entries are numbered within it."""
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
    ancestors: dict[str, int] = field(default_factory=dict)
    """The journals that the run had on other machines, and how many entries this one shares with each."""
    entries: Callable[..., Generator[Entry]] = field(default=_no_entries, repr=False)
    """Reads the export log, whole or after a given entry. Call it in `open` or `close` only."""
    started: float = 0.0
    saves: Callable[[str], list[StoredFiles]] = field(default=lambda _: [], repr=False)
    """Reads every save of a file or an artifact with that name, oldest first. Any thread may call it."""

    @property
    def id(self) -> str:
        return self.destination.id or self.spec.id

    @property
    def project(self) -> str:
        return self.destination.project or self.spec.project

    def has_content(self, item: StoredFiles) -> bool:
        return all(self.blobs.has(blob.sha256) for blob in item.record.content)


@dataclass(frozen=True, kw_only=True)
class Asker:
    """On whose behalf the daemon asks a vendor, and about which run."""

    url: str
    owner: str | None
    project: str | None
    id: str
    key: str = field(repr=False)
    brought_the_key: bool
    """Otherwise the daemon keeps that key, and the asker may learn only about this run."""
    timeout: float


@dataclass(frozen=True)
class Description:
    """All of a run but its history. Sending it twice does no harm."""

    spec: RunSpec
    config: dict[str, Any]
    latest: dict[str, Any]
    summary: dict[str, Any]
    """What the user chose in place of last values, and ranklog's own entries."""
    environment: dict[str, Any]
    axes: dict[str, str]
    """The key to plot each pattern against."""
    position: int
    """The backend holds the export log up to this entry, with its media."""
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What an intercepted script told its own tracker, by kind and name. Nothing has checked it."""
    keeps_last: Callable[[str], bool] = field(default=lambda _: True, compare=False)
    """Whether a key's summary is its last value."""
    carried: dict[str, bytes] = field(default_factory=dict)
    """The records of an intercepted script's SDK, by name, for its own backend alone. Nothing has checked them."""


@dataclass(frozen=True)
class Outcome:
    """How a run ended: finished, failed or crashed."""

    state: str
    failure: Failure | None
    runtime: float
    ended: float = 0.0


@dataclass(frozen=True)
class AlertMessage:
    """New alerts of one kind, as one message."""

    kind: str
    text: str
    step: int | None
    title: str | None = None
    level: str | None = None
    """A script's own alert has these two. The level is INFO, WARN or ERROR."""
    wait: float | None = None
    """How long the script wants no other alert with this title."""


@dataclass(frozen=True)
class Omission:
    """Something that a backend will never get, as `Connection.leave_out` was told."""

    what: Entry | StoredFiles | str
    reason: str
    keys: Collection[str] | None = None
    detail: str = ""


class BackendError(Exception):
    """The backend did not take something. The exporter ends, and a new one asks where it stands."""


class BusyError(BackendError):
    """The same call may be made again."""

    def __init__(self, message: str, *, throttled: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.throttled = throttled
        self.retry_after = retry_after


class RejectedError(BackendError):
    """The backend takes requests, but refuses something among the unconfirmed entries."""

    def __init__(self, message: str, *, can_go_on: bool = True) -> None:
        """Without `can_go_on`, the connection is of no more use, and a new exporter looks for the entry."""
        super().__init__(message)
        self.can_go_on = can_go_on


class StuckError(BackendError):
    """The backend will never take the run under this id, project or owner."""


class Connection:
    """One run, open at one backend, in an exporter's process. Only `send` has to be written.

    `describe` and the calls below it may come on other threads, and come again after an error.
    """

    window = 1000
    """How many values one `send` should carry."""
    longest_pause = 1.0
    """Between two pages of a live run."""
    starts_over = False
    """It writes the whole run anew each time that it is opened."""
    url: str | None = None
    confirmed = 0
    """The last entry that is proven to have arrived."""
    held_up: str | None = None
    """What has failed beside the metrics, and is tried again once they are through."""
    read_back: type[ReadBack] | None = None
    """The class with which `ranklog verify` reads a run back."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.refusals: deque[str] = deque()
        """Why, for each thing that is left out and that `leave_out` was not told of."""
        self.omissions: deque[Omission] = deque()
        """The exporter empties both."""

    def leave_out(
        self, what: Entry | StoredFiles | str, reason: str, *, keys: Collection[str] | None = None, detail: str = ""
    ) -> None:
        """Say that something stays only in the journal. Saying it again, in any exporter, counts nothing twice.

        `what` is an entry (its `keys`, or all of it), a file, or the name of anything else, such as "console lines".
        Omissions are counted by `reason`, so what differs from one to the next belongs in `detail`.
        """
        self.omissions.append(Omission(what, reason, keys, detail))

    @staticmethod
    def check_key(url: str | None, key: str) -> bool:
        """For `ranklog doctor`: raise if the key is refused, and return whether it could be tried."""
        return False

    def open(self, known: int) -> int:
        """Return the last entry that the backend holds; `known` is the last that was confirmed here."""
        return known

    def screen(self, entries: Sequence[Entry]) -> None:
        """Comes before each `send`. What is left out here is on disk before any of these entries can arrive."""

    def send(self, entries: Sequence[Entry]) -> None:
        """Send them in order, and move `confirmed` on once they have arrived."""
        raise NotImplementedError

    def check(self) -> None:
        """Bring `confirmed` up to date, if `send` only queues. Raises BusyError while the SDK is retrying."""

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        """An earlier exporter sent these and never closed. Send again any content that it may not have uploaded."""

    def close(self, outcome: Outcome | None) -> None:
        """Return once all that was sent has arrived. With no outcome, the run goes on elsewhere."""

    def describe(self, description: Description) -> None: ...

    def send_observations(self, observations: Sequence[Observation]) -> None: ...

    def send_alert(self, news: AlertMessage) -> None: ...

    def upload(self, item: StoredFiles) -> str | None:
        """It may return the vendor's id for an artifact, which a script that waits for it then gets."""
        self.leave_out(item, "this backend takes no files", detail=item.record.name)
        return None

    def holds(self, item: StoredFiles) -> bool:
        """Whether a large upload is proven to have arrived, so that its copy may be evicted before the run's end."""
        return False

    def fetch(self, item: StoredFiles) -> Iterable[bytes]:
        """The content of a plain file that the next upload will write over, or nothing if it cannot be had."""
        return ()

    def stream_file(self, name: str, size: int, chunks: Iterator[bytes]) -> None:
        """Upload what `fetch` gives as another plain file, past the disk. If `chunks` raises, nothing may be stored."""


@runtime_checkable
class Direct(Protocol):
    """A backend whose every call waits for the vendor's answer. Its rows come without their media."""

    def attach(self, entry: Entry) -> None:
        """Send one entry's media."""


def how_to_move(user: str, id: str, backend: str, options: str = "[--id NEW] [--project NEW] [--entity NEW]") -> str:
    who, run = ("run", id) if user == LOCAL.name else ("have the admin run", f"{user}/{id}")
    return f"To send it under another name, {who} `ranklog sync {shlex.quote(run)} --to {backend} {options}`"


def explain_status(vendor: str, status: int) -> str:
    hint = {
        401: "the API key was refused; set the right one and run `ranklog sync`",
        403: "the API key has no access to this project; fix that and run `ranklog sync`",
        429: "its rate limit is reached",
    }.get(status, "its service is in trouble" if status >= 500 else "it refused the request")
    return f"{vendor} answered {status}: {hint}"

"""What the daemon tells about runs: the answers to queries, and the JSON of the CLI and HTTP API."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from ._protocol import Frame
from ._records import RowValue


class Failure(Struct, frozen=True):
    rank: int
    host: str
    step: int | None
    message: str
    exit_code: int = 1

    @property
    def headline(self) -> str:
        """The message without its traceback."""
        lines = [line for line in self.message.splitlines() if line.strip()]
        frames = [i for i, line in enumerate(lines[:-1]) if line.startswith(" ")]
        cause = lines[frames[-1] + 1 if frames else 0] if lines else "no message"
        where = "before its first step" if self.step is None else f"at step {self.step}"
        return f"rank {self.rank} on {self.host}, {where}: {cause}"


class Alert(Struct, frozen=True):
    kind: str
    rank: int | None
    step: int | None
    message: str
    active: bool = True


class RankView(Struct):
    rank: int
    host: str
    pid: int
    state: str
    step: int | None
    health: str = "ok"
    """The kind of its gravest active alert, or `failed`. Beside another rank's trouble, `waiting` or `stopped`."""
    timers: dict[str, float] = {}
    """The recent mean of each timed section, in seconds."""


class StackView(Struct, frozen=True):
    """The ranks of a stalled job that stand in one place."""

    ranks: tuple[int, ...]
    place: str
    frames: tuple[Frame, ...]


class FileView(Struct):
    name: str
    type: str | None
    rank: int
    size: int


class BackendView(Struct):
    state: str
    """waiting, sending, retrying or delivered."""
    pending: int
    error: str | None
    url: str | None
    offline: bool = False
    sent: int = 0
    thinned: int = 0
    last_refusal: str | None = None
    """Why the vendor last refused a row or a file for good."""


class RunInfo(Struct):
    id: str
    name: str
    project: str
    state: str
    world_size: int
    attempts: int
    user: str
    started: float
    job: str | None = None


class RunDetail(RunInfo, kw_only=True):
    tags: tuple[str, ...] = ()
    group: str | None = None
    notes: str | None = None
    job_type: str | None = None
    config: dict[str, Any] = {}
    summary: dict[str, Any] = {}
    failure: Failure | None = None
    ranks: list[RankView] = []
    alerts: list[Alert] = []
    stacks: list[StackView] = []
    files: list[FileView] = []
    environment: dict[str, Any] = {}
    dropped: dict[str, int] = {}
    backends: dict[str, BackendView] = {}
    snapshot: bool = False
    """A copy from `ranklog sync FILE`, which only a newer export changes."""

    @property
    def undelivered(self) -> dict[str, BackendView]:
        return {name: view for name, view in self.backends.items() if view.state != "delivered"}

    @property
    def done(self) -> bool:
        return (self.state != "running" or self.snapshot) and not self.undelivered


class Row(Struct, array_like=True):
    key: str
    step: int
    value: RowValue
    n: int
    attempt: int
    time: float


class Page(Struct):
    rows: list[Row]
    after: int | None
    """Where the next page starts, or None on the last."""

"""What the daemon tells about runs: the answers to queries, and the JSON of the CLI and HTTP API."""

from typing import Any

from msgspec import Struct

from .records import RowValue
from .vitals import Frame, Gpu

MISTAKES = "diverged", "same_data", "same_order"
"""The kinds of alert for a job that runs on, and trains something else than its author thinks."""
DELETED_TOPIC = "deleted"
"""Of the notice to a process that logs to a run which its owner has deleted."""
SHORTFALL_TOPIC = " lacks"
"""Ends the topic of the notice that says what is only in the journal. The job prints it again at its end."""


class Failure(Struct, frozen=True):
    """The first cause of a run's failure."""

    rank: int | None
    """None where the evidence names none."""
    host: str
    """Empty where the cause is known only from another rank's end. The message's first line then tells the story."""
    step: int | None
    """The last that it logged, which may be well before the failure."""
    message: str
    exit_code: int = 1

    @property
    def headline(self) -> str:
        """The message without its traceback."""
        lines = [line for line in self.message.splitlines() if line.strip()]
        if lines and not self.host:
            return lines[0]
        frames = [i for i, line in enumerate(lines[:-1]) if line.startswith(" ")]
        after_traceback = frames[-1] + 1 if frames else 0
        cause = lines[after_traceback] if lines else "no message"
        when = "before it logged a step" if self.step is None else f"last logged step {self.step}"
        return f"rank {self.rank} on {self.host} ({when}): {cause}"


class Receipt(Struct, omit_defaults=True):
    """How far an artifact, or some lent files, have come."""

    is_settled: bool = False
    id: str | None = None
    """The backend's own for it. A settled one that has none was not taken."""
    trouble: str | None = None


class AttemptView(Struct):
    """One start of the job, with its own config and ending."""

    number: int
    started: float
    state: str
    failure: Failure | None
    step: int | None
    """The last that it logged."""
    config: dict[str, Any]
    command: Any
    changes: dict[str, tuple[Any, Any]]
    """What it set otherwise than the attempts before it, each as the old and the new value."""


class Alert(Struct, frozen=True):
    """Something that is wrong with a job, or was."""

    kind: str
    rank: int | None
    step: int | None
    message: str
    active: bool = True
    time: float | None = None
    """When it was raised."""
    since: float | None = None
    """Of a stall: when the job last made progress."""


class RankView(Struct):
    """How one rank of the newest attempt is doing."""

    rank: int
    host: str
    pid: int
    state: str
    step: int | None
    health: str = "ok"
    """The kind of its gravest active alert, or `failed`. Beside another rank's trouble, `waiting` or `stopped`."""
    timers: dict[str, float] = {}
    """The recent mean of each timed section, in seconds."""
    gpus: tuple[Gpu, ...] = ()


class StackView(Struct, frozen=True):
    """The ranks of a stalled job that stand in one place."""

    ranks: tuple[int, ...]
    place: str
    frames: tuple[Frame, ...]


class LogLine(Struct, array_like=True):
    """One line of a rank's console."""

    rank: int
    time: float
    text: str
    stderr: bool


class Why(Struct):
    """What is wrong with a run, with the evidence from the rank that is to blame."""

    state: str
    cause: str | None
    """In the words of its alert or its failure. None if nothing is wrong."""
    is_hung: bool = False
    """It is live, stands still, and no rank is at work."""
    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    step: int | None = None
    stack: str = ""
    """A traceback, or where the rank stands."""
    output: list[LogLine] = []
    memory: str = ""
    ending: str = ""
    """What ended the job after that."""
    others: list[str] = []
    """The other active alerts."""
    ranks: list[int] = []
    """All that are named. `rank` is the lowest."""
    gpus: tuple[Gpu, ...] = ()
    stderr: str = ""
    """What a rank that crashed wrote last to descriptor 2, where NCCL and CUDA say what went wrong."""


class FileView(Struct, kw_only=True):
    """One file, or one version of an artifact."""

    name: str
    type: str | None
    rank: int
    size: int
    version: int
    """Counts from 0 under each name, and stays while the content does."""
    aliases: list[str]
    step: int | None
    sha256: str
    """Of the file, or for several, of their sorted list as `sha256sum` prints it."""
    metadata: dict[str, Any]


class LeftOut(Struct):
    """What a backend will never get for one reason, and so is only in the journal."""

    reason: str
    values: int = 0
    files: int = 0
    others: int = 0
    """Such as a batch of console lines, or the summary."""
    example: str = ""

    @property
    def amount(self) -> str:
        counts = {"value": self.values, "file": self.files, "other item": self.others}
        return " and ".join(f"1 {noun}" if n == 1 else f"{n:,} {noun}s" for noun, n in counts.items() if n)


class BackendView(Struct):
    """How far the run has reached one backend."""

    state: str
    """waiting, sending, retrying or delivered. The last means that nothing is pending, whatever is left out."""
    pending: int
    error: str | None
    url: str | None
    offline: bool = False
    sent: int = 0
    thinned: int = 0
    last_refusal: str | None = None
    """Why the vendor last refused a row or a file for good."""
    changes: list[str] = []
    """Names that were cut to fit the vendor."""
    stuck: bool = False
    """Nothing more is tried until a person acts on the error."""
    only_in_journal: list[LeftOut] = []

    @property
    def shown_state(self) -> str:
        """For people, to whom "delivered" means all of it."""
        return "incomplete" if self.state == "delivered" and self.only_in_journal else self.state

    def shortfall(self, backend: str) -> str | None:
        """One sentence on all that is only in the journal."""
        if not self.only_in_journal:
            return None
        parts = "; ".join(f"{each.amount} ({each.reason})" for each in self.only_in_journal)
        return f"only in the journal, and not on {backend}: {parts}"


class CopyView(Struct):
    """How the run's copy in the shared home stands."""

    current: bool
    final: bool
    """It is current, and holds the run's verdict."""
    error: str | None = None
    age: float | None = None
    """Set where these facts come from that copy while the run goes on: how many seconds old it is."""


class RunInfo(Struct):
    """A run, as a list shows it."""

    id: str
    name: str
    project: str
    state: str
    world_size: int
    attempts: int
    user: str
    started: float
    job: str | None = None
    tags: tuple[str, ...] = ()
    group: str | None = None
    step: int | None = None
    """The last that its newest attempt logged."""
    duration: float | None = None
    """In seconds, without the pauses between attempts."""
    cause: str | None = None
    """Of its failure, in one line."""
    only_watches: bool = False
    """Its ranks logged nothing to ranklog, and `ranklog run` has opened it."""
    is_superseded: bool = False
    """Such a run whose launch has since opened one of its own. It is listed only if a rank has failed in it."""


class RunDetail(RunInfo, kw_only=True):
    """All of a run but its history."""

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
    dropped_keys: dict[str, list[str]] = {}
    """A few of the keys that were dropped for each reason, where that concerns keys."""
    backends: dict[str, BackendView] = {}
    snapshot: bool = False
    """A copy from `ranklog sync FILE`, which only a newer snapshot changes."""
    attempt_list: list[AttemptView] = []
    """Every attempt, oldest first."""
    partial: list[str] = []
    """The keys whose newest row still waits for ranks. For a sum, the summary has the row before."""
    ignored: dict[str, str] = {}
    """The script's calls that were not carried, and the SDKs that were left alone, each with its warning."""
    next_step: int = 0
    """The step after the last one of any key."""
    copy: CopyView | None = None
    """None for a run that is not published."""
    system: dict[str, dict[str, float]] = {}
    """Each host's latest figures."""

    @property
    def undelivered(self) -> dict[str, BackendView]:
        return {name: view for name, view in self.backends.items() if view.state != "delivered"}

    @property
    def shortfalls(self) -> list[str]:
        """A sentence for each backend that will never get all of the run."""
        return [text for name, view in self.backends.items() if (text := view.shortfall(name))]

    @property
    def awaits_copy(self) -> bool:
        """Whether its last copy is still to be published, and can be."""
        return bool(self.copy and not (self.copy.error or self.copy.final))

    @property
    def done(self) -> bool:
        return (self.state != "running" or self.snapshot) and not self.undelivered


class Row(Struct, array_like=True, gc=False):
    """One key's value at one step, over `n` ranks."""

    key: str
    step: int
    value: RowValue
    n: int
    attempt: int
    time: float
    partial: bool = False
    """Ranks are still to come, so the value will change."""


class Page(Struct):
    """Some rows of a history."""

    rows: list[Row]
    after: int | None
    """Where the next page starts, or None on the last."""


class ColumnPage(Struct):
    """Some of one key's values. The arrays are little-endian, of 64-bit integers and floats."""

    steps: bytes
    values: bytes
    are_whole: bool
    others: dict[int, RowValue]
    """By their place: text, media, and integers that no float holds."""
    after: int | None


class LogPage(Struct):
    """Some console lines."""

    lines: list[LogLine]
    after: int
    """Where the next page starts. It does not move once all is read."""
    is_over: bool


class SystemSample(Struct, array_like=True):
    """The figures that one rank read at one time: those of its GPUs, and perhaps its host's."""

    host: str
    time: float
    step: int | None
    """The last that the run had logged by then."""
    figures: dict[str, float]
    attempt: int


class SystemPage(Struct):
    """Some samples."""

    samples: list[SystemSample]
    after: int | None
    """Where the next page starts, or None on the last."""

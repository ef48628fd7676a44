"""What a journal holds, beside writers and points. These are stored: never rename or remove a field."""

from typing import NamedTuple

from msgspec import Struct, field

from ranklog._contract.protocol import Ending, RunSpec
from ranklog._contract.records import Console, Files, Record, RowValue, System
from ranklog._contract.views import Alert, Failure

from ...model.detect.non_finite import Episode
from ...model.labels import Edited
from ...model.spec import Settled

FIRST_STEP, LAST_STEP = -(2**62), 2**62


class Ancestor(NamedTuple):
    """A journal from whose copy this one went on, and how much that copy held."""

    uid: str
    entries: int
    files: int
    notes: int
    raised: int


class RunState(Struct):
    """The one record that describes the run as a whole."""

    uid: str
    """Tells this journal, and snapshots of it, from any other with the same run id."""
    spec: RunSpec
    started: float
    state: str = "running"
    failure: Failure | None = None
    attempts: int = 1
    world_size: int = 1
    alerts: list[Alert] = []
    """Those of format 1, which had no table for them."""
    stop_attempt: int = 0
    job_exit: tuple[int, Ending] | None = None
    """An attempt, and the failure that `ranklog run` saw it end with."""
    entries: int = 0
    files: int = 0
    notes: int = 0
    revision: int = 0
    """Grows with each change that a vendor should see."""
    changed: float = 0.0
    settled: bool = False
    """The run has ended, every cell is closed, and the verdict can go to the vendors."""
    snapshot: bool = False
    raised: int = 0
    """How many alerts there have been."""
    trouble: list[str] = []
    """The kinds of the active ones."""
    episodes: list[Episode] = field(default=[], name="outbreaks")
    incomplete: int = 0
    incomplete_key: str = ""
    """How many cells have no row because some ranks' parts are missing, and the key of the last."""
    defined: int = 0
    """Grows with each change that a backend should know of before the rows that follow it."""
    last_row: int = -1
    last_writer: int = 0
    """In a run of whole rows: the highest step that rank 0 has logged, and its process that logged last."""
    closed_row: int = -1
    first_given: int | None = None
    """The highest step that has closed, and the first that the script gave itself."""
    ancestors: list[Ancestor] = []
    """Oldest first. There is one for each time that the run has moved to another machine."""
    edits: int = 0
    """How often `ranklog edit` has changed it."""
    configured: int = 0
    """Grows with each change of any writer's config, or of the attempts."""
    thinned: tuple[int, int] | None = None
    """Beyond the first of these steps and up to the second, most points were deleted to stay within a quota."""
    thinned_points: int = 0
    too_late: int = 0
    """The values that came for such a step afterwards, and so could not revise its row."""
    followed_until: float = 0.0
    """Set in a snapshot while `ranklog sync --follow` brings newer ones."""
    given_from: dict[int, int] = {}
    """By attempt: the lowest step that the script gave itself, if it gave any. Format 3 has only `first_given`."""
    guest_row: int = -1
    highest_rows: dict[int, int] = {}
    """In a run of whole rows: the last that a guest has counted, and the highest in each of the row rule's periods."""
    last_helper_call: float = 0.0
    """The time of the latest row by a guest, a parent or another process beside rank 0."""
    out_of_order: bool = False
    """Some calls with no step were placed before others that decide their step, so they are checked at the end."""
    renumbered: list[tuple[int, int]] = []
    """After so many entries, whole rows that had been exported were moved up, as far as this step."""
    edited: dict[str, Edited] = {}
    synced: Settled = Settled()
    """What people have changed in the spec: its labels by field, and its backends."""

    @property
    def is_last_word(self) -> bool:
        """Nothing more will be added, as far as its backends are concerned."""
        return self.settled or (self.snapshot and not self.followed_until)

    def ancestor(self, uid: str) -> Ancestor | None:
        return next((each for each in self.ancestors if each.uid == uid), None)

    def is_related_to(self, other: "RunState") -> bool:
        return len({each.ancestors[0].uid if each.ancestors else each.uid for each in (self, other)}) == 1


class Series(Struct):
    """One key of the run."""

    id: int
    key: str
    closed_to: int = FIRST_STEP
    """No row lies beyond this step."""
    attempt: int = 0
    step: int = FIRST_STEP
    """The highest step in the newest attempt that logged the key."""


def wide(series: int) -> int:
    """The number under which the outline keeps a series' wide spans."""
    return -series


class OpenStep(Struct):
    """A step whose cells still wait for ranks."""

    step: int
    opened: float
    attempt: int
    cells: dict[tuple[str, ...], int]
    """Disjoint sets of keys, each with a bit for every rank that has contributed to them."""


class WaitingCalls(Record, tag=100):
    """Many calls that wait together to learn their rows. `serial` and `time` are the first one's."""

    keys: tuple[str, ...]
    counted: bool
    numbers: bytes
    whole: bytes

    def __post_init__(self) -> None:
        count, rest = divmod(len(self.numbers), 8 * (4 + len(self.keys)))
        if rest or not count or not self.keys or len(self.whole) not in (0, count * len(self.keys)):
            raise ValueError("its numbers do not fit its keys")


class Entry(NamedTuple):
    """One item of the export log: the values that closed together at one step. Numbers start at 1."""

    number: int
    step: int
    time: float
    queued: float
    data: dict[str, RowValue]
    axes: dict[str, int | float] | None = None
    """The step metrics to plot them against, where `data` does not hold those. They are no values of this step."""
    runtime: float = 0.0
    """How long the job had run by then. It is not stored; an exporter fills it in."""
    counted: bool = False
    """Its step only counts a script's rows. An exporter fills this in too, and the next."""
    attempt: int = 1
    revises: bool = False
    """Its row has been sent under a lower step."""


class StoredFiles(NamedTuple):
    """A file or an artifact whose content has arrived."""

    number: int
    rank: int
    contested: bool
    """Another rank logged other content under this name first."""
    record: Files


class Note(NamedTuple):
    """A line of a rank's console, or a sample of a node's load."""

    number: int
    rank: int
    host: str
    record: Console | System

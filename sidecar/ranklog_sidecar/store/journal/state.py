"""The one record that describes a run as a whole. It is stored: never rename or remove a field."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field, structs

from ranklog._contract.protocol import RunSpec
from ranklog._contract.views import Alert, Failure

from ...model.detect.non_finite import Episode
from ...model.labels import Edited
from ...model.roster import JobExit
from ...model.spec import Settled


class Ancestor(NamedTuple):
    """A journal from whose copy this one went on, and how much that copy held."""

    uid: str
    entries: int
    files: int
    observations: int
    raised: int


class Counts(Struct):
    """They only grow, and exporters and readers tell by them whether there is anything new."""

    entries: int = 0
    files: int = 0
    observations: int = field(default=0, name="notes")
    raised: int = 0
    """Alerts."""
    revision: int = 0
    """Changes that a vendor should see."""
    definitions_version: int = field(default=0, name="defined")
    """Changes that a backend should know of before the rows that follow them."""
    config_version: int = field(default=0, name="configured")
    """Changes of any writer's config, or of the attempts."""
    edits: int = 0
    """By `ranklog edit`."""


class Health(Struct):
    """What the detectors remember, beside the table of alerts."""

    trouble: list[str] = []
    """The kinds of the active alerts."""
    episodes: list[Episode] = field(default=[], name="outbreaks")
    alerts: list[Alert] = []
    """Those of format 1, which had no table for them."""


class Numbering(Struct):
    """How far the calls with no step have been given theirs. The rows are those of a run of whole rows."""

    last_row: int = -1
    """The highest that rank 0 has logged."""
    last_writer: int = 0
    """Rank 0's process that logged last."""
    closed_row: int = -1
    """The highest that has closed."""
    guest_row: int = -1
    """The last that a guest has counted."""
    highest_rows: dict[int, int] = {}
    """By the row rule's period."""
    last_helper_call: float = 0.0
    """The time of the latest row by a guest, a parent or another process beside rank 0."""
    first_given: int | None = None
    """The first step that the script gave itself."""
    given_from: dict[int, int] = {}
    """By attempt: the lowest step that the script gave itself, if it gave any. Format 3 has only `first_given`."""
    needs_new_steps: bool = field(default=False, name="out_of_order")
    """Some calls were placed before others that decide their step, so they are checked at the end."""
    renumbered: list[tuple[int, int]] = []
    """After so many entries, rows that had been exported were moved up, as far as this step."""


class Gaps(Struct):
    """What the journal does not hold whole."""

    incomplete: int = 0
    """How many cells have no row because some ranks' parts are missing."""
    incomplete_key: str = ""
    """The key of the last of those."""
    thinned: tuple[int, int] | None = None
    """Beyond the first of these steps and up to the second, most points were deleted to stay within a quota."""
    thinned_points: int = 0
    too_late: int = 0
    """The values that came for such a step afterwards, and so could not revise its row."""

    def add_thinned(self, *, after: int, upto: int, points: int) -> None:
        earlier_after, earlier_upto = self.thinned or (after, upto)
        self.thinned = min(earlier_after, after), max(earlier_upto, upto)
        self.thinned_points += points


class RunState(Struct):
    """Which run it is, and how it stands."""

    uid: str
    """Tells this journal, and snapshots of it, from any other with the same run id."""
    spec: RunSpec
    started: float
    state: str = "running"
    failure: Failure | None = None
    attempts: int = 1
    world_size: int = 1
    stop_attempt: int = 0
    job_exit: JobExit | None = None
    changed: float = 0.0
    settled: bool = False
    """The run has ended, every cell is closed, and the verdict can go to the vendors."""
    snapshot: bool = False
    followed_until: float = 0.0
    """Set in a snapshot while `ranklog sync --follow` brings newer ones."""
    ancestors: list[Ancestor] = []
    """Oldest first. There is one for each time that the run has moved to another machine."""
    edited: dict[str, Edited] = {}
    """The labels that people have changed, by field."""
    synced: Settled = Settled()

    counts: Counts = field(default_factory=Counts)
    health: Health = field(default_factory=Health)
    numbering: Numbering = field(default_factory=Numbering)
    gaps: Gaps = field(default_factory=Gaps)

    @classmethod
    def decode(cls, stored: bytes) -> "RunState":
        state = msgspec.msgpack.decode(stored, type=cls)
        for name, kind in _GROUPS.items():
            setattr(state, name, msgspec.msgpack.decode(stored, type=kind))
        return state

    def encode(self) -> bytes:
        """As one flat map, in which the groups' fields stand beside the others."""
        fields: dict[str, Any] = structs.asdict(self)
        for name in _GROUPS:
            group = fields.pop(name)
            fields.update(zip(group.__struct_encode_fields__, structs.astuple(group), strict=True))
        return msgspec.msgpack.encode(fields)

    def copy(self) -> "RunState":
        return structs.replace(self, **{name: structs.replace(getattr(self, name)) for name in _GROUPS})

    @property
    def is_final(self) -> bool:
        """Nothing more will be added, as far as its backends are concerned."""
        return self.settled or (self.snapshot and not self.followed_until)

    def ancestor(self, uid: str) -> Ancestor | None:
        return next((each for each in self.ancestors if each.uid == uid), None)

    def is_related_to(self, other: "RunState") -> bool:
        return len({each.ancestors[0].uid if each.ancestors else each.uid for each in (self, other)}) == 1


_GROUPS: dict[str, type[Struct]] = {"counts": Counts, "health": Health, "numbering": Numbering, "gaps": Gaps}

"""Keeps a run's spec in step with its hellos, its scripts' labels, and what people have changed."""

from collections.abc import Mapping

import msgspec
from msgspec import structs

from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination, Edit, RunSpec
from ranklog._contract.records import Labels

from ..model import labels, spec
from ..model.labels import Edited
from ..model.roster import Roster, StoredSetting
from ..model.spec import Settled
from ..model.writer import Writer
from ..store.journal import Journal, RunState

_KIND = "labels"
_MOMENT = 0.001


class Naming:
    """Every method but `edit` and `redirect` runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, roster: Roster) -> None:
        self._journal = journal
        self._state = state
        self._roster = roster
        self._starts = spec.starts_of(roster)
        self._assigned = journal.settings(_KIND)
        self._keep_what_is_stored()

    def assign(self, writer: Writer, record: Labels) -> None:
        """A script has set a label. `refresh` shows it."""
        settings = [
            StoredSetting(field, writer.number, record.time, msgspec.msgpack.encode(value))
            for field in labels.FIELDS
            if (value := getattr(record, field)) is not None
        ]
        self._journal.save_settings(_KIND, settings)
        self._assigned = self._journal.settings(_KIND)

    def refresh(self, roster: Roster) -> None:
        self._starts = spec.starts_of(roster)
        self._roster = roster
        self._state.spec = self._derived()

    def edit(self, edit: Edit, now: float) -> None:
        given = {field: value for field in labels.FIELDS if (value := getattr(edit, field)) is not None}
        self._note_edits(given, now)
        named = self._state.spec.named or "name" in given
        self._state.spec = structs.replace(self._state.spec, named=named, **given)

    def redirect(self, backends: Mapping[BackendName, Destination]) -> None:
        state = self._state
        state.spec = structs.replace(state.spec, destinations={**state.spec.destinations, **backends})
        if backends:
            self._settle()

    def _settle(self) -> None:
        self._state.synced = Settled(self._state.spec.destinations, max(self._roster.writers, default=0))

    def _note_edits(self, values: Mapping[str, object], now: float) -> None:
        """An edit comes after all that the job has said so far, whatever the clocks of its hosts show."""
        said = [*map(spec.began, self._starts), *(setting.time for setting in self._assigned)]
        time = max(now, max(said, default=now) + _MOMENT)
        self._state.edited |= {field: Edited(time, value) for field, value in values.items()}

    def _keep_what_is_stored(self) -> None:
        """Up to format 3, a journal held the outcome of edits and syncs, and not that they were made."""
        stored = self._state.spec
        derived = self._derived()
        changed = [field for field in labels.FIELDS if getattr(stored, field) != getattr(derived, field)]
        self._note_edits({field: getattr(stored, field) for field in changed}, self._state.changed)
        # The hellos inside a snapshot have no say in where it is sent from here.
        if self._state.snapshot or (stored.backends, stored.publish) != (derived.backends, derived.publish):
            self._settle()

    def _derived(self) -> RunSpec:
        state = self._state
        merged = spec.merged(state.spec, self._starts, state.synced)
        if not self._starts:
            return merged
        return structs.replace(merged, **labels.current(self._roster, self._starts, self._assigned, state.edited))

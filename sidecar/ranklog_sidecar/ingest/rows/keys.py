"""What the code that opens cells and the code that closes them both need to know of a run."""

from ...model.reduce import Rules
from ...model.rewinds import Rewinds
from ...model.roster import Roster
from ...store.journal import Journal, Series

PAGE_STEPS = 2000
_PAGE_POINTS = 8000


class Keys:
    """The run's keys: who logs them, how each is reduced, and how far each has come."""

    def __init__(self, journal: Journal, roster: Roster, rules: Rules) -> None:
        self.roster = roster
        self.rules = rules
        self.series = journal.series()
        self.rewinds = Rewinds(journal.rewinds())
        self.changed: set[str] = set()
        """Those whose series are still to be saved."""
        self._journal = journal

    @property
    def page_of_points(self) -> int:
        """How many steps to hold in memory at once."""
        return min(PAGE_STEPS, _PAGE_POINTS // self.roster.world_size + 1)

    def add(self, key: str) -> None:
        self.series[key] = Series(len(self.series) + 1, key)
        self.changed.add(key)

    def save(self) -> None:
        self._journal.save_series(self.series[key] for key in self.changed)
        self.changed.clear()

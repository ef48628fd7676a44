"""How long the job had run at a given time, which is not how long its exporter has."""

from ..model.roster import Roster
from ..store.journal import Journal


class Runtime:
    """The pauses between attempts do not count. Make it in a transaction."""

    def __init__(self, journal: Journal) -> None:
        roster = Roster(journal.writers())
        groups = [attempt.values() for attempt in roster.attempts] or [roster.writers.values()]
        self._spans = [
            (
                min(writer.hello.started for writer in writers),
                max(writer.ending.time if writer.ending else writer.last_time for writer in writers),
            )
            for writers in groups
            if writers
        ]

    @property
    def total(self) -> float:
        return sum(max(0.0, end - start) for start, end in self._spans)

    def at(self, time: float) -> float:
        return sum(max(0.0, min(time, end) - start) for start, end in self._spans)

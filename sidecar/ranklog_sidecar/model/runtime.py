"""How long the job had run at a given time. No I/O."""

from .roster import Roster


class Runtime:
    """A run's running time, in which the pauses between attempts do not count."""

    def __init__(self, roster: Roster) -> None:
        groups = [attempt.values() for attempt in roster.attempts] or [roster.writers.values()]
        self.spans = [
            (
                min(writer.hello.started for writer in writers),
                max(writer.ending.time if writer.ending else writer.last_time for writer in writers),
            )
            for writers in groups
            if writers
        ]

    @property
    def total(self) -> float:
        return sum(max(0.0, end - start) for start, end in self.spans)

    @property
    def end(self) -> float:
        return max((end for _, end in self.spans), default=0.0)

    def at(self, time: float) -> float:
        return sum(max(0.0, min(time, end) - start) for start, end in self.spans)

    def attempt_at(self, time: float) -> int:
        return max(1, sum(start <= time for start, _ in self.spans))

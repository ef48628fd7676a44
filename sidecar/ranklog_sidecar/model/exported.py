"""Recognises a row that the backends have had at another step, or under another attempt's number. No I/O."""

import bisect
from array import array
from collections.abc import Iterable

from ranklog._contract.records import RowValue

from .reduce import Reduced


class ExportedRows:
    """It keeps eight bytes of each row: a hash of its value, and of the time at which that was logged."""

    def __init__(self) -> None:
        self.highest_step: int | None = None
        """The highest at which one of them has been met again."""
        self._hashes: dict[str, array[int]] = {}
        self._sent_since: set[tuple[str, int]] = set()
        """Where the backends have been given another value, so that the old one would be news again."""

    def add(self, key: str, rows: Iterable[Reduced]) -> None:
        hashes = [*self._hashes.get(key, ()), *(_hash(row.time, row.value) for row in rows)]
        self._hashes[key] = array("q", sorted(hashes))

    def recognises(self, key: str, step: int, time: float, value: RowValue) -> bool:
        hashes = self._hashes.get(key, ())
        wanted = _hash(time, value)
        index = bisect.bisect_left(hashes, wanted)
        if index == len(hashes) or hashes[index] != wanted or (key, step) in self._sent_since:
            self._sent_since.add((key, step))
            return False
        self.highest_step = step if self.highest_step is None else max(step, self.highest_step)
        return True


def _hash(time: float, value: RowValue) -> int:
    return hash((time, repr(value)))

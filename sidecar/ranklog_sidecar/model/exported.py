"""Recognises a row that the backends have had at another step. No I/O."""

import bisect
from array import array
from collections.abc import Iterable

from ranklog._contract.records import RowValue

from .reduce import Reduced


class ExportedRows:
    """It keeps eight bytes of each row: a hash of its value, and of the time at which that was logged."""

    def __init__(self) -> None:
        self._hashes: dict[str, array[int]] = {}

    def add(self, key: str, rows: Iterable[Reduced]) -> None:
        self._hashes[key] = array("q", sorted(_hash(row.time, row.value) for row in rows))

    def has(self, key: str, time: float, value: RowValue) -> bool:
        hashes, wanted = self._hashes.get(key, ()), _hash(time, value)
        index = bisect.bisect_left(hashes, wanted)
        return index < len(hashes) and hashes[index] == wanted


def _hash(time: float, value: RowValue) -> int:
    return hash((time, repr(value)))

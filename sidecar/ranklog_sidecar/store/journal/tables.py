"""What the queries of all tables share."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec

from .file import JournalFile
from .shelves import Shelf

EACH = "(SELECT value FROM json_each(?))"
_ROWS_A_STATEMENT = 160, 16, 1  # older SQLite builds take 999 values


class Tables(JournalFile):
    """Points, rows and entries begin *loose*, one to a row of their table. Numbers are later sealed into blocks."""

    @cached_property
    def point_blocks(self) -> Shelf:
        return Shelf(self._db, "point_blocks")

    @cached_property
    def row_blocks(self) -> Shelf:
        return Shelf(self._db, "row_blocks")

    @cached_property
    def entry_blocks(self) -> Shelf:
        return Shelf(self._db, "entry_blocks")

    def _insert(self, into: str, width: int, rows: Iterable[Sequence[Any]], shared: Sequence[Any] = ()) -> None:
        """Many rows a statement, which takes half the time of `executemany`. They take the place of `{}` in `into`.

        sqlite3 binds bytes and None by a slow way round, so the busy callers pass bytearrays and leave NULLs out.
        """
        values, row, start = list(itertools.chain.from_iterable(rows)), f"({','.join('?' * width)})", 0
        for count in _ROWS_A_STATEMENT:
            size = count * width
            if starts := range(start, len(values) - size + 1, size):
                statement = f"REPLACE INTO {into.format('VALUES ' + ','.join([row] * count))}"
                self._db.executemany(statement, ([*shared, *values[first : first + size]] for first in starts))
                start = starts[-1] + size


def added_in_3(column: Sequence[bytes | None]) -> Any:
    """An older file, which a reader leaves as it is, lacks the column."""
    return msgspec.msgpack.decode(column[0]) if column and column[0] else None


def as_json(numbers: Iterable[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()

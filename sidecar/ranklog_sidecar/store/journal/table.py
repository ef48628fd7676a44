"""One table of a journal. Every read and write goes through here, so that none can skip the checksums."""

import collections
import math
import sqlite3
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
from cachetools import TTLCache

from ranklog._base import suppress

from . import checksums
from .checksums import Layout

EACH = "(SELECT value FROM json_each(?))"
"""After IN, for the numbers that `as_json` has made."""

_ROWS_A_STATEMENT = 100, 10, 1  # older SQLite builds take 999 values
_TRUSTED_FOR = 600.0
_MOST_REMEMBERED = 4096

_trusted_lock = threading.Lock()
_trusted = TTLCache[tuple[Hashable, str], bool](_MOST_REMEMBERED, _TRUSTED_FOR)
"""The tables that this process has found whole. A page opens a journal anew for each request."""


class Table:
    """Rows go in and come out without their checksum."""

    def __init__(self, db: sqlite3.Connection, layout: Layout, stamp: Hashable | None) -> None:
        """`stamp` tells this file, as it was when it was opened, from any other. It is None before format 4."""
        self.layout = layout
        self._db = db
        self._stamp = stamp

    def select(self, condition: str = "1", *values: object) -> Generator[tuple[Any, ...]]:
        """Whole rows. The condition may end in ORDER BY and LIMIT."""
        columns = self.layout.listed if self._stamp is None else f"{self.layout.listed}, checksum"
        return self._rows_of(self.ask(f"SELECT {columns} FROM {self.layout.name} WHERE {condition}", *values))

    def check(self, condition: str, *values: object) -> None:
        """Check some rows' checksums, so that `ask` may use their other columns too."""
        if self._stamp is not None:
            collections.deque(self.select(condition, *values), maxlen=0)

    def ask(self, query: str, *values: object) -> sqlite3.Cursor:
        """For an answer that depends on keys alone, since no row's checksum is looked at."""
        self._check_whole()
        return self._db.execute(query, values)

    def put(self, rows: Iterable[Sequence[Any]], *, replace: bool = True) -> int:
        """Return how many were stored. Many rows a statement take half the time of `executemany`."""
        if not (given := list(zip(*rows, strict=True))):
            return 0
        self._check_whole()
        columns = [_AS_STORED[kind](column) for kind, column in zip(self.layout.columns.values(), given, strict=True)]
        columns.append(list(checksums.of_rows(zip(*columns, strict=True))))
        values = list(chain.from_iterable(zip(*columns, strict=True)))
        verb = "REPLACE" if replace else "INSERT OR IGNORE"
        row = f"({','.join('?' for _ in columns)})"
        start = stored = 0
        for count in _ROWS_A_STATEMENT:
            size = count * len(columns)
            if starts := range(start, len(values) - size + 1, size):
                statement = f"{verb} INTO {self.layout.name} VALUES {','.join([row] * count)}"
                stored += self._db.executemany(statement, (values[first : first + size] for first in starts)).rowcount
                start = starts[-1] + size
        return stored

    def delete(self, condition: str, *values: object) -> int:
        return self.delete_each(condition, [values])

    def delete_each(self, condition: str, values: Iterable[Sequence[Any]]) -> int:
        self._check_whole()
        return self._db.executemany(f"DELETE FROM {self.layout.name} WHERE {condition}", values).rowcount

    def _rows_of(self, cursor: sqlite3.Cursor) -> Generator[tuple[Any, ...]]:
        try:
            yield from cursor if self._stamp is None else checksums.checked(self.layout.name, cursor)
        finally:
            with suppress(sqlite3.ProgrammingError):  # the connection has closed before its last reader
                cursor.close()

    def _check_whole(self) -> None:
        if self._stamp is None or not self.layout.has_total:
            return
        known = self._stamp, self.layout.name
        with _trusted_lock:
            if known in _trusted:
                return
        checksums.check_structure(self._db, self.layout.name)
        checksums.check_total(self._db, self.layout)
        with _trusted_lock:
            _trusted[known] = True


def _any_as_stored(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, int):
        return int(value) if -(2**63) < value < 2**63 else float(value)
    return value


_AS_STORED: dict[str, Callable[[Sequence[Any]], Sequence[Any]]] = {
    "INTEGER": lambda column: list(map(int, column)),
    "REAL": lambda column: [None if math.isnan(value) else float(value) + 0.0 for value in column],
    "TEXT": lambda column: column,
    "BLOB": lambda column: [None if value is None else bytearray(value) for value in column],
    "": lambda column: [
        value if value is None or (type(value) is float and value == value) else _any_as_stored(value)
        for value in column
    ],
}
"""A checksum must be of what SQLite gives back: NULL for NaN, and 0.0 for a REAL -0.0. It binds a bytearray fastest."""


def as_json(numbers: Iterable[int]) -> str:
    return msgspec.json.encode([int(number) for number in numbers]).decode()

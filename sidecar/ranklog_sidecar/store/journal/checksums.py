"""How damage is noticed, since SQLite keeps no checksums.

Each row has a CRC of its columns, which is checked whenever the row is read. That cannot tell of a row that a search
no longer finds. So each table also has a total of its rows' checksums and keys, which is checked before it is used.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

_LARGEST_PRIME = 2**32 - 5
"""Of 32 bits. Keys count by their remainder, so that a total cannot overflow."""

_encode = msgspec.msgpack.Encoder().encode


class Layout(NamedTuple):
    """A table's columns, before `checksum`."""

    name: str
    columns: dict[str, str]
    """With their declared types, of which "" takes any value."""
    keys: tuple[str, ...] = ()
    """The columns by which rows are found, and which no index repeats."""
    has_total: bool = True
    """A table needs none if each of its rows is asked for by an id that another table gives."""

    @property
    def listed(self) -> str:
        return ", ".join(self.columns)

    def share(self, row: str) -> str:
        """SQL for what one row adds to the total. A changed type counts too, since it changes the order."""
        terms = [f"1 + {row}.checksum"]
        for key in self.keys:
            if self.columns[key] == "INTEGER":
                terms.append(f"{row}.{key} % {_LARGEST_PRIME} + ({row}.{key} < '')")
            else:
                terms.append(f"unicode(typeof({row}.{key}))")
        return " + ".join(terms)

    @property
    def total(self) -> str:
        return f"SELECT coalesce(sum({self.share(self.name)}), 0) FROM {self.name}"


def of_row(*columns: object) -> int:
    return zlib.crc32(_encode(columns))


def of_rows(rows: Iterable[Sequence[Any]]) -> Iterator[int]:
    return map(zlib.crc32, map(_encode, rows))


def checked(table: str, stored: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """The rows without their last column, which is the checksum."""
    for whole in stored:
        row = whole[:-1]
        if zlib.crc32(_encode(row)) != whole[-1]:
            raise sqlite3.DatabaseError(f"a row of `{table}` does not match its checksum")
        yield row


def keep_total(db: sqlite3.Connection, layout: Layout) -> None:
    """Have a writing connection keep the total up to date. Rows are replaced, and never updated."""
    for event, change in (("INSERT", f"+ ({layout.share('new')})"), ("DELETE", f"- ({layout.share('old')})")):
        db.execute(
            f"""CREATE TEMP TRIGGER {layout.name}_{event} AFTER {event} ON main.{layout.name}
                BEGIN UPDATE totals SET total = total {change} WHERE name = '{layout.name}'; END"""
        )


def check_structure(db: sqlite3.Connection, table: str | None = None) -> None:
    """Of a table's b-tree and its indexes, or of the whole file."""
    (found,) = db.execute(f"PRAGMA main.integrity_check({table or 1})").fetchall()[0]
    if found != "ok":
        raise sqlite3.DatabaseError(found.splitlines()[-1])


def check_total(db: sqlite3.Connection, layout: Layout) -> None:
    if db.execute(f"SELECT total = ({layout.total}) FROM totals WHERE name = ?", (layout.name,)).fetchall() != [(1,)]:
        raise sqlite3.DatabaseError(f"rows of `{layout.name}` are missing or changed")

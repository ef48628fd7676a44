"""A table of blocks. The journal has three: for points, for rows and for entries."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from .contents import FIRST_STEP, LAST_STEP

if TYPE_CHECKING:
    from ...model.columns.block import Block, Floats

LONG = 2048
"""The length that blocks are merged up to. Longer ones compress little better, and cost more to read one step of."""
_MOST_NUMBERS = 2**18
_MOST_KEPT_BYTES = 24 * 2**20

Names = tuple[tuple[str, ...], tuple[str, ...]]


class Label(NamedTuple):
    """All of a stored block but its numbers."""

    id: int
    owner: int
    first: int
    last: int
    length: int
    names: bytes

    @property
    def keys(self) -> tuple[str, ...]:
        return _names(self.names)[0]

    @property
    def axes(self) -> tuple[str, ...]:
        return _names(self.names)[1]

    @property
    def full_length(self) -> int:
        return full_length(len(self.keys))


def full_length(keys: int) -> int:
    return max(8, min(LONG, _MOST_NUMBERS // keys))


@functools.lru_cache(maxsize=64)
def _names(stored: bytes) -> Names:
    return msgspec.msgpack.decode(stored, type=Names)


class Shelf:
    """Blocks by their owner and their range. Asking an empty one loads no NumPy."""

    def __init__(self, db: sqlite3.Connection, table: str) -> None:
        self._db = db
        self._table = table
        self._kept: dict[int, Block] = {}
        self._kept_bytes = 0

    def add(self, blocks: Iterable[Block], *, keep: bool = False) -> None:
        """With `keep`, they stay in memory too, while there is room and until they are forgotten."""
        query = f"INSERT INTO {self._table} VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        for block in blocks:
            most = 2 * full_length(len(block.keys))
            for each in [block] if 0 < len(block) <= most else block.pieces(most):
                names, data = msgspec.msgpack.encode((each.keys, each.axes)), _packing().pack(each)
                id = self._db.execute(query, (each.owner, each.first, each.last, len(each), names, data)).lastrowid
                if keep and id and self._kept_bytes < _MOST_KEPT_BYTES:
                    self._kept[id] = each
                    self._kept_bytes += each.matrix.nbytes

    def forget(self, labels: Iterable[Label]) -> None:
        for label in labels:
            if (block := self._kept.pop(label.id, None)) is not None:
                self._kept_bytes -= block.matrix.nbytes

    def remove(self, labels: Sequence[Label]) -> None:
        self.forget(labels)
        self._db.executemany(f"DELETE FROM {self._table} WHERE id = ?", [(label.id,) for label in labels])

    def labels(
        self, after: int = FIRST_STEP, upto: int = LAST_STEP, owners: Iterable[int] | None = None, most: int = -1
    ) -> list[Label]:
        """Of those that reach into the range, by where they end."""
        return list(map(Label._make, self._select("id, owner, first, last, length, names", after, upto, owners, most)))

    def load(self, label: Label, only: Sequence[str] | None = None) -> Block:
        if only is None and (kept := self._kept.get(label.id)) is not None:
            return kept
        (data,) = self._db.execute(f"SELECT data FROM {self._table} WHERE id = ?", (label.id,)).fetchone()
        return _unpacked(label.owner, label.names, label.length, data, only)

    def within(
        self, after: int, upto: int, owners: Iterable[int] | None = None, only: Sequence[str] | None = None
    ) -> Iterator[Block]:
        """Those that reach into the range, whole, and that have one of the keys."""
        for owner, names, length, data in self._select("owner, names, length, data", after, upto, owners):
            if only is None or not set(only).isdisjoint(_names(names)[0]):
                yield _unpacked(owner, names, length, data, only)

    def pairs(self, owner: int, key: str, after: int, upto: int) -> list[Floats]:
        """Of the owner's blocks that reach into the range, only the first line and one key's."""
        blocks = self._select("names, length, data", after, upto, [owner])
        with _as_damage():
            return [_packing().unpack_pair(*_names(names), length, data, key) for names, length, data in blocks]

    def last(self, owner: int | None = None) -> int:
        whose, values = ("", ()) if owner is None else ("WHERE owner = ?", (owner,))
        (last,) = self._db.execute(f"SELECT max(last) FROM {self._table} {whose}", values).fetchone()
        return FIRST_STEP if last is None else int(last)

    def ending_by(self, owner: int, upto: int) -> Label | None:
        query = f"""SELECT id, owner, first, last, length, names FROM {self._table}
                    WHERE owner = ? AND last <= ? ORDER BY last DESC LIMIT 1"""
        return next(map(Label._make, self._db.execute(query, (owner, upto))), None)

    def short(self, owner: int) -> list[Label]:
        query = (
            f"SELECT id, owner, first, last, length, names FROM {self._table} WHERE owner = ? AND length < {LONG // 2}"
        )
        return [
            label
            for label in map(Label._make, self._db.execute(query, (owner,)))
            if label.length < label.full_length // 2
        ]

    def owners_of_short(self) -> list[int]:
        query = f"SELECT owner FROM {self._table} WHERE length < {LONG // 2} GROUP BY owner HAVING count(*) > 1"
        return [owner for (owner,) in self._db.execute(query)]

    def _select(self, what: str, after: int, upto: int, owners: Iterable[int] | None, most: int = -1) -> Iterable[Any]:
        numbers = None if owners is None else [int(owner) for owner in owners]
        whose = (
            ""
            if numbers is None
            else "AND owner = ?"
            if len(numbers) == 1
            else "AND owner IN (SELECT value FROM json_each(?))"
        )
        values = () if numbers is None else numbers if len(numbers) == 1 else [msgspec.json.encode(numbers).decode()]
        order = "ORDER BY last LIMIT ?" if "data" not in what else "LIMIT ?"  # sorting would read every block first
        query = f"SELECT {what} FROM {self._table} WHERE last > ? AND first <= ? {whose} {order}"
        return self._db.execute(query, (after, upto, *values, most))


@functools.cache
def _packing() -> Any:
    return importlib.import_module(".packing", __package__)


def _unpacked(owner: int, names: bytes, length: int, data: bytes, only: Sequence[str] | None) -> Block:
    with _as_damage():
        block: Block = _packing().unpack(owner, *_names(names), length, data, only)
    return block


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise sqlite3.DatabaseError(f"a block cannot be read: {error}") from error

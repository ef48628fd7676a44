"""A shelf of blocks. The journal has three: for points, for rows and for entries."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import zstandard

from .contents import FIRST_STEP, LAST_STEP
from .table import EACH, Table, as_json

if TYPE_CHECKING:
    from ...model.columns.block import Block, Floats

LONG = 2048
"""The length that blocks are merged up to. Longer ones compress little better, and cost more to read one step of."""
_MOST_NUMBERS = 2**18
_MOST_KEPT_BYTES = 24 * 2**20
_LONGEST_COMPRESSED_NAMES = 16 * 2**20


class Names(NamedTuple):
    """Those of a block's lines, under its head."""

    keys: tuple[str, ...]
    axes: tuple[str, ...]


class Extent(NamedTuple):
    """All of a stored block but its numbers."""

    id: int
    owner: int
    first: int
    last: int
    length: int
    names: bytes

    @property
    def keys(self) -> tuple[str, ...]:
        return names_in(self.names).keys

    @property
    def lines(self) -> Mapping[str, int]:
        """Each key's place among the keys."""
        return _lines(self.names)

    @property
    def axes(self) -> tuple[str, ...]:
        return names_in(self.names).axes

    @property
    def full_length(self) -> int:
        return full_length(len(self.keys))


def full_length(keys: int) -> int:
    return max(8, min(LONG, _MOST_NUMBERS // max(keys, 1)))


@functools.lru_cache(maxsize=64)
def names_in(stored: bytes) -> Names:
    if stored.startswith(zstandard.FRAME_HEADER):
        try:
            if not 0 <= zstandard.frame_content_size(stored) <= _LONGEST_COMPRESSED_NAMES:
                raise sqlite3.DatabaseError("a block claims too many names")
            stored = zstandard.decompress(stored)
        except zstandard.ZstdError as error:
            raise sqlite3.DatabaseError(f"a block's names cannot be read: {error}") from error
    return msgspec.msgpack.decode(stored, type=Names)


@functools.lru_cache(maxsize=16)
def _lines(names: bytes) -> dict[str, int]:
    return {key: line for line, key in enumerate(names_in(names).keys)}


def _cut_if_long(block: Block) -> Iterable[Block]:
    most = 2 * full_length(len(block.keys))
    return [block] if 0 < len(block) <= most else block.pieces(most)


def _stored_names(block: Block) -> bytes:
    """A wide block's names would take more room than its numbers."""
    names = msgspec.msgpack.encode((block.keys, block.axes))
    return zstandard.compress(names, 1) if 4096 < len(names) <= _LONGEST_COMPRESSED_NAMES else names


class Shelf:
    """Blocks by their owner and their range. Asking an empty one loads no NumPy."""

    def __init__(self, tables: Mapping[str, Table], name: str) -> None:
        self._extents = tables[f"{name}_labels"]
        self._data = tables[f"{name}_data"]
        self._name = self._extents.layout.name
        self._kept: dict[int, Block] = {}
        self._kept_bytes = 0

    def add(self, blocks: Iterable[Block], *, keep: bool = False) -> None:
        """With `keep`, they stay in memory too, while there is room and until they are forgotten."""
        if not (pieces := [piece for block in blocks for piece in _cut_if_long(block)]):
            return
        (first_id,) = self._extents.ask(f"SELECT coalesce(max(id), 0) + 1 FROM {self._name}").fetchone()
        by_id = dict(enumerate(pieces, first_id))
        self._extents.put(
            Extent(id, each.owner, each.first, each.last, len(each), _stored_names(each)) for id, each in by_id.items()
        )
        self._data.put((id, _packing().pack(each)) for id, each in by_id.items())
        for id, each in by_id.items():
            if keep and self._kept_bytes < _MOST_KEPT_BYTES:
                self._kept[id] = each
                self._kept_bytes += each.matrix.nbytes

    def forget(self, extents: Iterable[Extent]) -> None:
        for extent in extents:
            if (block := self._kept.pop(extent.id, None)) is not None:
                self._kept_bytes -= block.matrix.nbytes

    def remove(self, extents: Sequence[Extent]) -> None:
        self.forget(extents)
        for table in (self._extents, self._data):
            table.delete_each("id = ?", [(extent.id,) for extent in extents])

    def extents(
        self, after: int = FIRST_STEP, upto: int = LAST_STEP, owners: Iterable[int] | None = None, most: int = -1
    ) -> list[Extent]:
        """Of those that reach into the range, by where they end."""
        reaching = "last > ? AND first <= ? ORDER BY last LIMIT ?"
        if owners is None:
            return self._select(reaching, after, upto, most)
        owners = list(owners)
        if len(owners) == 1:  # only so does the index give the order
            return self._select(f"owner = ? AND {reaching}", int(owners[0]), after, upto, most)
        return self._select(f"owner IN {EACH} AND {reaching}", as_json(owners), after, upto, most)

    def load(self, extent: Extent, only: Sequence[str] | None = None) -> Block:
        if only is None and (kept := self._kept.get(extent.id)) is not None:
            return kept
        with _as_damage():
            block: Block = _packing().unpack(extent, self._data_of(extent), only)
        return block

    def within(
        self, after: int, upto: int, owners: Iterable[int] | None = None, only: Sequence[str] | None = None
    ) -> Iterator[Block]:
        """Those that reach into the range, whole, and that have one of the keys."""
        for extent in self.extents(after, upto, owners):
            if only is None or not extent.lines.keys().isdisjoint(only):
                yield self.load(extent, only)

    def pairs(self, owner: int, key: str, after: int, upto: int) -> list[Floats]:
        """Of the owner's blocks that reach into the range, only the first line and one key's."""
        extents = self.extents(after, upto, [owner])
        with _as_damage():
            return [_packing().unpack_pair(extent, self._data_of(extent), key) for extent in extents]

    def last(self, owner: int | None = None) -> int:
        whose, values = ("", ()) if owner is None else ("WHERE owner = ?", (owner,))
        (last,) = self._extents.ask(f"SELECT max(last) FROM {self._name} {whose}", *values).fetchone()
        return FIRST_STEP if last is None else int(last)

    def ending_by(self, owner: int, upto: int) -> Extent | None:
        return next(iter(self._select("owner = ? AND last <= ? ORDER BY last DESC LIMIT 1", owner, upto)), None)

    def short(self, owner: int) -> list[Extent]:
        extents = self._select("owner = ? AND length < ?", owner, LONG // 2)
        return [extent for extent in extents if extent.length < extent.full_length // 2]

    def owners_of_short(self) -> list[int]:
        query = f"SELECT owner FROM {self._name} WHERE length < ? GROUP BY owner HAVING count(*) > 1"
        return [owner for (owner,) in self._extents.ask(query, LONG // 2)]

    def _select(self, condition: str, *values: object) -> list[Extent]:
        return list(map(Extent._make, self._extents.select(condition, *values)))

    def _data_of(self, extent: Extent) -> bytes:
        for id, data in self._data.select("id = ?", extent.id):
            if id == extent.id and isinstance(data, bytes):
                return data
        raise ValueError("its numbers are missing")


@functools.cache
def _packing() -> Any:
    return importlib.import_module(".packing", __package__)


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise sqlite3.DatabaseError(f"a block cannot be read: {error}") from error

"""The export log."""

import contextlib
import heapq
import operator
from collections.abc import Generator, Iterable, Iterator, Sequence

import msgspec

from ranklog._contract.records import RowValue

from .contents import LAST_STEP, Entry
from .tables import EACH, Tables, added_in_3, as_json

_NUMBER = operator.itemgetter(0)

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(dict[str, RowValue]).decode


class Entries(Tables):
    """A block holds the entries with the same keys, so the ranges of several may overlap."""

    def add_entries(self, entries: Sequence[Entry], *, may_have_media: bool) -> None:
        rows = [
            (*e[:4], bytearray(_encode(e.data)), int(may_have_media and list in map(type, e.data.values())))
            for e in entries
        ]
        self._insert("entries (number, step, time, queued, data, has_media) {}", 6, rows)
        anchored = [(_encode(entry.axes), entry.number) for entry in entries if entry.axes]
        self._db.executemany("UPDATE entries SET axes = ? WHERE number = ?", anchored)

    def delete_entries(self, numbers: Iterable[int]) -> None:
        """Loose ones."""
        self._db.execute(f"DELETE FROM entries WHERE number IN {EACH}", (as_json(numbers),))

    def entries_after(self, number: int, *, with_media: bool = False) -> Generator[Entry]:
        with contextlib.closing(self.loose_entries(number, with_media=with_media)) as loose:
            yield from loose if with_media else heapq.merge(loose, self._sealed_entries(number), key=_NUMBER)

    def loose_entries(self, after: int, *, with_media: bool = False) -> Generator[Entry]:
        query = f"SELECT * FROM entries WHERE number > ? {'AND has_media' * with_media} ORDER BY number"
        with contextlib.closing(self._db.execute(query, (after,))) as cursor:
            for number, step, time, queued, data, _, *axes in cursor:
                yield Entry(number, step, time, queued, _decode(data), added_in_3(axes))

    def _sealed_entries(self, after: int) -> Iterator[Entry]:
        while first := self.entry_blocks.labels(after, LAST_STEP, most=1):
            from ...model.columns import items

            blocks = [block.between(after, first[0].last) for block in self.entry_blocks.within(after, first[0].last)]
            yield from (Entry(*fields) for fields in heapq.merge(*map(items.entries, blocks), key=_NUMBER))
            after = first[0].last

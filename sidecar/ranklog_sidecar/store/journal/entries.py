"""The export log."""

import contextlib
import heapq
import operator
from collections.abc import Generator, Iterable, Iterator, Sequence

from ranklog._contract import integers
from ranklog._contract.records import RowValue

from .contents import LAST_STEP, Entry
from .file import JournalFile
from .table import EACH, as_json

_NUMBER = operator.itemgetter(0)

_encode = integers.encode
_decode = integers.decoder(dict[str, RowValue])


class Entries(JournalFile):
    """A block holds the entries with the same keys, so the ranges of several may overlap."""

    def add_entries(self, entries: Sequence[Entry], *, may_have_media: bool) -> None:
        rows = []
        for entry in entries:
            has_media = may_have_media and list in map(type, entry.data.values())
            axes = _encode(entry.axes) if entry.axes else None
            rows.append((entry.number, entry.step, entry.time, entry.queued, _encode(entry.data), has_media, axes))
        self._tables["entries"].put(rows)

    def delete_entries(self, numbers: Iterable[int]) -> None:
        """Loose ones."""
        self._tables["entries"].delete(f"number IN {EACH}", as_json(numbers))

    def entries_after(self, number: int, *, with_media: bool = False) -> Generator[Entry]:
        with contextlib.closing(self.loose_entries(number, with_media=with_media)) as loose:
            yield from loose if with_media else heapq.merge(loose, self._sealed_entries(number), key=_NUMBER)

    def loose_entries(self, after: int, *, with_media: bool = False) -> Generator[Entry]:
        condition = "number > ? AND has_media" if with_media else "number > ?"
        with contextlib.closing(self._tables["entries"].select(f"{condition} ORDER BY number", after)) as rows:
            for number, step, time, queued, data, _, axes in rows:
                yield Entry(number, step, time, queued, _decode(data), axes and _decode(axes))

    def _sealed_entries(self, after: int) -> Iterator[Entry]:
        while first := self.entry_blocks.extents(after, LAST_STEP, most=1):
            from ...model.columns import items

            blocks = [block.between(after, first[0].last) for block in self.entry_blocks.within(after, first[0].last)]
            yield from (Entry(*fields) for fields in heapq.merge(*map(items.entries, blocks), key=_NUMBER))
            after = first[0].last

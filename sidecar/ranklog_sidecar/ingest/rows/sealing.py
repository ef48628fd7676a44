"""Seals loose points, rows and entries into blocks, and merges short blocks, a bounded piece in each commit."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ...model.reduce import Point
from ...store.journal import FIRST_STEP, LAST_STEP, Entry, Journal
from ...store.journal.shelves import Extent, Shelf
from .recent import RecentSteps

_LOOSE_POINTS = 8192
_LOOSE_ROWS = _LOOSE_ENTRIES = 256
_KEYS_A_POINT = 32
_KEYS_AN_ENTRY = 1024
"""A wide one counts as one more for so many keys."""
_MANY_KEYS = 1000
_LOOSE_ROWS_OF_MANY = 48
_SHORT_BLOCKS = 16
_WORTH_IT = 256
"""A run with fewer points stays as it is."""
_ROWS_AT_THE_END = 16
_BYTES_AT_ONCE = 4 * 2**20
_BUDGET = 20_000
"""Of items in one commit. A block counts as twenty."""
_PAGES_AT_ONCE = 2048


class Sealer:
    """Every method runs inside the caller's transaction. It only counts what waits, so a crash is harmless."""

    def __init__(self, journal: Journal, recent: RecentSteps) -> None:
        self._journal = journal
        self._recent = recent
        self._points = self._entries = self._added = 0
        self._rows: Counter[int] = Counter()
        self._short: Counter[int] = Counter()
        """By writer, the blocks that it has added since its last merge."""
        self._short_entry_blocks = 0
        self._rows_after: dict[int, int] = {}
        self._points_after = FIRST_STEP
        self._entries_after = 0
        self._tasks: dict[object, Callable[[], int | None]] = {}
        """Each does a piece of its work and returns the cost, or None once there is none left."""

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def note_points(self, points: Sequence[Point]) -> None:
        count = len(points) + sum(len(point.keys) for point in points) // _KEYS_A_POINT
        self._added += count
        self._points += count
        self._points_after = min(self._points_after, min(point.step for point in points) - 1)
        if self._points >= _LOOSE_POINTS:
            self._points = 0
            self._tasks["points"] = self._seal_points

    def note_block(self, writer: int, length: int) -> None:
        self._added += length
        self._count_short(writer)

    def _count_short(self, writer: int) -> None:
        self._short[writer] += 1
        if self._short[writer] >= _SHORT_BLOCKS:
            del self._short[writer]
            self._tasks["writer", writer] = partial(self._merge, self._journal.point_blocks, writer)

    def note_rows(self, series: int, count: int, keys_of_the_run: int) -> None:
        """A step adds to every key's loose rows, and so writes all their pages. With many keys, few may be loose."""
        self._rows[series] += count
        if self._rows[series] >= (_LOOSE_ROWS if keys_of_the_run < _MANY_KEYS else _LOOSE_ROWS_OF_MANY):
            del self._rows[series]
            self._queue_rows(series)

    def note_entries(self, entries: Sequence[Entry]) -> None:
        self._entries += len(entries) + sum(len(entry.data) for entry in entries) // _KEYS_AN_ENTRY
        if self._entries >= _LOOSE_ENTRIES:
            self._entries = 0
            self._tasks["entries"] = self._seal_entries

    def queue_all(self) -> None:
        """The run has ended, so nothing is to wait for more."""
        if self._added >= _WORTH_IT:
            self._added = 0
            self._tasks |= {"points": self._seal_points, "entries": self._seal_entries, "end": self._after_the_end}

    def do_some(self) -> None:
        """As many pieces of the queued work as one commit may take."""
        spent = 0
        while self._tasks and spent < _BUDGET:
            name, task = next(iter(self._tasks.items()))
            if (cost := task()) is None:
                del self._tasks[name]
            spent += cost or 1

    def _after_the_end(self) -> None:
        journal = self._journal
        for series in journal.series_with_loose_rows(_ROWS_AT_THE_END):
            self._queue_rows(series)
        for writer in journal.point_blocks.owners_of_short():
            self._tasks["writer", writer] = partial(self._merge, journal.point_blocks, writer)
        self._tasks["space"] = lambda: _BUDGET if journal.give_back_space(_PAGES_AT_ONCE) else None

    def _seal_points(self) -> int | None:
        from ...model.columns import items

        page = []
        size = 0
        is_full = False
        for step, points in itertools.groupby(self._journal.loose_after(self._points_after), lambda point: point.step):
            at = list(points)
            page += at
            size += sum(point.size for point in at)
            self._points_after = step
            is_full = size >= _BYTES_AT_ONCE or len(page) >= _BUDGET
            if is_full:
                break
        blocks, taken = items.of_points(page)
        self._recent.delete_points(taken)
        self._journal.point_blocks.add(blocks)
        for block in blocks:
            self._count_short(block.owner)
        return max(len(page), size // 256) if is_full else None

    def _queue_rows(self, series: int) -> None:
        self._rows_after[series] = FIRST_STEP
        self._tasks["series", series] = partial(self._seal_rows, series)

    def _seal_rows(self, series: int) -> int | None:
        from ...model.columns import items

        page = self._journal.loose_rows(series, self._rows_after[series], LAST_STEP, _BUDGET, numbers=True)
        if not page:
            return None
        self._rows_after[series], _ = page[-1]
        if block := items.of_rows(series, page):
            self._journal.delete_rows(series, block.places())
            self._journal.shelve_rows(series, block)
        return 100 + len(page)

    def _seal_entries(self) -> int | None:
        from ...model.columns import items

        page = []
        values = 0
        with contextlib.closing(self._journal.loose_entries(self._entries_after)) as entries:
            for entry in entries:
                self._entries_after = entry.number
                values += len(entry.data)
                if items.fit(entry.data.values()):
                    page.append((entry.number, entry.step, entry.time, entry.queued, entry.data, entry.axes))
                if values >= 10 * _BUDGET:
                    break
        if blocks := items.of_entries(page):
            self._journal.delete_entries(number for block in blocks for number in block.places())
            self._journal.entry_blocks.add(blocks)
            self.note_entry_block()
        return _BUDGET if values >= 10 * _BUDGET else None

    def note_entry_block(self) -> None:
        self._short_entry_blocks += 1
        if self._short_entry_blocks >= _SHORT_BLOCKS:
            self._short_entry_blocks = 0
            self._tasks["entry blocks"] = partial(self._merge, self._journal.entry_blocks, 0)

    def _merge(self, shelf: Shelf, owner: int) -> int | None:
        from ...model.columns.block import merged

        alike: defaultdict[bytes, list[Extent]] = defaultdict(list)
        for extent in sorted(shelf.short(owner), key=lambda each: each.first):
            alike[extent.names].append(extent)
        lots = [lot for extents in alike.values() for lot in _lots(extents) if len(lot) > 1]
        for lot in lots[:_SHORT_BLOCKS]:
            block = merged([shelf.load(extent) for extent in lot], by_serial=True)
            shelf.remove(lot)
            shelf.add([block])
        return 20 * sum(map(len, lots[:_SHORT_BLOCKS])) or None


def _lots(extents: list[Extent]) -> Iterable[list[Extent]]:
    """Neighbours that fill a block."""
    lot: list[Extent] = []
    length = 0
    for extent in extents:
        lot.append(extent)
        length += extent.length
        if length >= extent.full_length:
            yield lot
            lot = []
            length = 0
    yield lot

"""Each key's reduced history. A series' blocks never overlap, and a loose row stands in for a block's at its step."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import structs

from ranklog._contract import integers
from ranklog._contract.records import Aggregate, Media, Value

from ...model.downsample import ChartRow, step_of
from ...model.reduce import Column, Reduced, aggregate
from .contents import FIRST_STEP, LAST_STEP
from .file import JournalFile
from .shelves import LONG
from .table import EACH, as_json

if TYPE_CHECKING:
    from ...model.columns.block import Block

T = TypeVar("T", bound=tuple[Any, ...])

_IS_A_NUMBER = "(value < '' OR value IS NULL)"  # numbers sort before text, and NaN is stored as NULL

_BEYOND_SQLITE = 2**63
_DIGITS_OF_A_ROW = "kind = 'exact' AND writer = ? AND key = ?"
"""A row holds a larger integer as the nearest float, and a setting under its series and step has it exactly."""

_decode_integer = integers.decoder(int)
_decode_media = msgspec.msgpack.Decoder(list[Media]).decode


class RowStore(JournalFile):
    """A range is of the steps beyond `after`, up to and with `upto`."""

    def row(self, series: int, step: int) -> Reduced | None:
        return next((row for _, row in self.rows(series, step - 1, step)), None)

    def last_row(self, series: int, upto: int) -> Reduced | None:
        return self.row(series, self.last_row_step(series, upto))

    def last_row_step(self, series: int, upto: int) -> int:
        query = "SELECT coalesce(max(step), ?) FROM rows WHERE series = ? AND step <= ?"
        step = int(self._tables["rows"].ask(query, FIRST_STEP, series, upto).fetchone()[0])
        if step == upto:
            return step
        for extent in self.row_blocks.extents(upto, upto, [series], most=1):
            return max(step, self.row_blocks.load(extent, ()).between(FIRST_STEP, upto).last)
        before = self.row_blocks.ending_by(series, upto)
        return max(step, before.last) if before else step

    def rows(self, series: int, after: int, upto: int, most: int = -1) -> list[tuple[int, Reduced]]:
        return _laid_over(
            self.loose_rows(series, after, upto, most), self.sealed_rows(series, after, upto, most), "rows", most
        )

    def chart_rows(self, series: int, after: int, upto: int, most: int = -1) -> list[ChartRow]:
        stored = self._stored_rows(series, after, upto, most)
        loose = [(step, value, low, high) for _, step, value, _, _, _, low, high in stored]
        return _laid_over(loose, self.sealed_rows(series, after, upto, most), "chart_rows", most)

    def loose_rows(
        self, series: int, after: int, upto: int, most: int = -1, *, numbers: bool = False
    ) -> list[tuple[int, Reduced]]:
        stored = self._stored_rows(series, after, upto, most, _IS_A_NUMBER if numbers else "1")
        return [
            (step, Reduced(self._value(series, step, value), n, attempt, time, low, high))
            for _, step, value, n, attempt, time, low, high in stored
        ]

    def _value(self, series: int, step: int, stored: Any) -> Any:
        """SQLite stores NaN as NULL, and media is a blob."""
        if type(stored) is float and abs(stored) >= _BEYOND_SQLITE:
            for *_, digits in self._tables["settings"].select(_DIGITS_OF_A_ROW, series, str(step)):
                return _decode_integer(digits)
        if stored is None:  # as SQLite stores it
            return math.nan
        return _decode_media(stored) if type(stored) is bytes else stored

    def _stored_rows(self, series: int, after: int, upto: int, most: int, kind: str = "1") -> Iterator[tuple[Any, ...]]:
        condition = f"series = ? AND step > ? AND step <= ? AND {kind} ORDER BY step LIMIT ?"
        return self._tables["rows"].select(condition, series, after, upto, most)

    def sealed_rows(
        self, series: int, after: int, upto: int, most: int = -1, only: Sequence[str] | None = None
    ) -> list[Block]:
        """At least so many, if there are as many. Loose rows may stand in for some."""
        found: list[Block] = []
        while (most < 0 or sum(map(len, found)) < most) and after < upto:
            if not (extents := self.row_blocks.extents(after, LAST_STEP, [series], most=1)) or extents[0].first > upto:
                break
            found.append(self.row_blocks.load(extents[0], only).between(after, upto))
            after = extents[0].last
        return [block for block in found if len(block)]

    def nth_row_after(self, series: int, after: int, n: int) -> int:
        """Where a page of about so many rows ends. It is the last step of all only if nothing lies beyond."""
        query = "SELECT step FROM rows WHERE series = ? AND step > ? ORDER BY step LIMIT 1 OFFSET ?"
        (upto,) = self._tables["rows"].ask(query, series, after, n - 1).fetchone() or [LAST_STEP]
        for extent in self.row_blocks.extents(after, upto, [series], most=n):
            if (n := n - extent.length) <= 0:
                return min(int(upto), extent.last)
        return int(upto)

    def text_sizes(self, series: Iterable[int], after: int, upto: int) -> Iterator[tuple[int, int]]:
        """The step and size of each row of text or media, by step. Only those that the caller takes are read."""
        where = "step > ? AND step <= ? AND typeof(rows.value) IN ('text', 'blob')"
        query = f"""SELECT wanted.value FROM json_each(?) AS wanted
                    WHERE EXISTS (SELECT 1 FROM rows WHERE series = wanted.value AND {where})"""
        having = self._tables["rows"].ask(query, as_json(series), after, upto).fetchall()
        query = f"SELECT step, length(CAST(value AS BLOB)) FROM rows WHERE series = ? AND {where} ORDER BY step"
        return heapq.merge(*(self._tables["rows"].ask(query, number, after, upto) for (number,) in having))

    def save_rows(self, columns: Iterable[tuple[int, Column]]) -> None:
        """Each column comes with its series."""
        rows: list[tuple[Any, ...]] = []
        for series, column in columns:
            values = [msgspec.msgpack.encode(column.values[0])] if type(column.values[0]) is list else column.values
            n = column.n
            attempt = column.attempt
            cells = zip(column.steps, values, column.times, column.lows, column.highs, strict=True)
            rows += [(series, step, value, n, attempt, time, low, high) for step, value, time, low, high in cells]
        self._tables["rows"].put(rows)
        large = [
            (series, str(step), value)
            for series, step, value, _, _, _, _, _ in rows
            if type(value) in (int, float) and abs(value) >= _BEYOND_SQLITE
        ]
        if large:
            settings = self._tables["settings"]
            settings.delete_each(_DIGITS_OF_A_ROW, [(series, step) for series, step, _ in large])
            exact = [(series, step, value) for series, step, value in large if type(value) is int]
            settings.put(("exact", step, series, 0.0, integers.encode(value)) for series, step, value in exact)

    def shelve_rows(self, series: int, rows: Block) -> None:
        """Each goes into the first block that does not end before it, or else into the last one if that is short."""
        from ...model.columns.block import merged

        rows = structs.replace(rows, owner=series)
        while len(rows):
            extent = next(iter(self.row_blocks.extents(rows.first - 1, LAST_STEP, [series], most=1)), None)
            end = extent.last if extent else LAST_STEP
            own = rows.between(FIRST_STEP, end)
            rows = rows.between(end, LAST_STEP)
            if (
                extent is None
                and (last := self.row_blocks.ending_by(series, LAST_STEP))
                and last.length + len(own) <= LONG
            ):
                extent = last
            if extent:
                own = merged([self.row_blocks.load(extent), own])
                self.row_blocks.remove([extent])
            self.row_blocks.add([own])

    def delete_rows(self, series: int, steps: Iterable[int]) -> None:
        """Loose ones."""
        self._tables["rows"].delete(f"series = ? AND step IN {EACH}", series, as_json(steps))

    def series_with_loose_rows(self, least: int) -> list[int]:
        query = f"SELECT series FROM rows WHERE {_IS_A_NUMBER} GROUP BY series HAVING count(*) >= ?"
        return [series for (series,) in self._tables["rows"].ask(query, least)]

    def rewinds(self) -> list[tuple[int, int, int]]:
        return list(self._tables["rewinds"].select())

    def rewind(self, series: int, attempt: int, step: int) -> bool:
        """Delete earlier attempts' rows from this step on, and return whether there were any. Their points stay."""
        known = self._tables["rewinds"].select("series = ? AND attempt = ?", series, attempt)
        end = min((step for _, _, step in known), default=LAST_STEP)
        earlier = "series = ? AND attempt < ? AND step >= ? AND step < ?"
        deleted = self._tables["rows"].delete(earlier, series, attempt, step, end)
        for extent in self.row_blocks.extents(step - 1, end - 1, [series]):
            block = self.row_blocks.load(extent)
            steps = block.order
            attempts = block.attempts
            kept = block.take((steps < step) | (steps >= end) | (attempts >= attempt))
            if len(kept) < len(block):
                self.row_blocks.remove([extent])
                self.row_blocks.add([kept])
                deleted += 1
        self._tables["rewinds"].put([(series, attempt, step)])
        return deleted > 0

    def delete_rewinds(self, series: int) -> None:
        self._tables["rewinds"].delete("series = ?", series)

    def media_steps(self, series: int) -> list[int]:
        """With those of text."""
        query = "SELECT step FROM rows WHERE series = ? AND typeof(value) IN ('blob', 'text') ORDER BY step"
        return [step for (step,) in self._tables["rows"].ask(query, series)]

    def kinds_of_rows(self, series: int) -> set[str]:
        """Of `number`, `text` and `media`. Text stays loose, so only the loose rows near the ends are looked at."""
        ends = "SELECT * FROM (SELECT typeof(value) FROM rows WHERE series = ?1 ORDER BY step {} LIMIT 2000)"
        types = self._tables["rows"].ask(f"{ends.format('ASC')} UNION {ends.format('DESC')}", series)
        kinds = {{"blob": "media", "text": "text"}.get(kind, "number") for (kind,) in types}
        return kinds | {"number" for _ in self.row_blocks.extents(owners=[series], most=1)}

    def tally(self, series: int, upto: int, how: Aggregate) -> tuple[Value | None, int]:
        """The least, the greatest or the sum of a series' numbers, and their count. NaN wins only a sum."""
        function = {"min": "min", "max": "max", "mean": "total"}[how]
        query = f"""SELECT {function}(value), count(*), count(value) FROM rows
                    WHERE series = ? AND step <= ? AND {_IS_A_NUMBER}"""
        self._tables["rows"].check(f"series = ? AND step <= ? AND {_IS_A_NUMBER}", series, upto)
        result, count, known = self._tables["rows"].ask(query, series, upto).fetchone()
        if not count:
            result = None
        elif result is None or (how == "mean" and known < count):
            result = math.nan
        if how != "mean" and type(result) is float and abs(result) >= _BEYOND_SQLITE:
            query = "SELECT step FROM rows WHERE series = ? AND step <= ? AND value = ?"
            steps = self._tables["rows"].ask(query, series, upto, result).fetchall()
            result = aggregate((self._value(series, step, result) for (step,) in steps), how)
        if blocks := self.sealed_rows(series, FIRST_STEP, upto, only=["value"]):
            from ...model.columns import items

            query = "SELECT step FROM rows WHERE series = ? AND step <= ?"
            loose = [step for (step,) in self._tables["rows"].ask(query, series, blocks[-1].last)]
            sealed, more = items.tally(blocks, loose, how)
            if more:
                if result is None:
                    result = sealed
                elif how == "mean":
                    result += sealed
                else:
                    result = aggregate([result], how, sealed)
                count += more
        return result, count


def _laid_over(loose: list[T], blocks: Sequence[Block], form: str, most: int) -> list[T]:
    if not blocks:
        return loose
    from ...model.columns import items

    sealed: list[T] = list(itertools.chain.from_iterable(map(getattr(items, form), blocks)))
    if loose and step_of(loose[0]) <= step_of(sealed[-1]):
        by_step = {step_of(row): row for row in (*sealed, *loose)}
        sealed = [by_step[step] for step in sorted(by_step)]
        loose = []
    return (sealed + loose)[: None if most < 0 else most]

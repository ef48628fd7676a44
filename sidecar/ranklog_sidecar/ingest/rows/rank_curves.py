"""Adds the ranks' own values to the export log's entries, where a script asks for them or a mean would hide them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ranklog._contract.records import Part, RowValue

from ...model import spread
from ...model.reduce import Column, Point, contributions_by_key
from ...model.roster import Roster, StoredSetting
from ...store.journal import Journal, RunState
from .keys import Keys

if TYPE_CHECKING:
    from ...model.columns.block import Flags, Floats
    from ...model.columns.reducing import ReducedRows

_KIND = "differs"
_NO_WRITER = 0
_NO_VALUE = b"\xc0"


class RankCurves:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, keys: Keys) -> None:
        self._journal = journal
        self._state = state
        self._keys = keys
        self._differing = {setting.key for setting in journal.settings(_KIND)}
        """Once ranks have differed under a key, their curves go on where they agree, or they would have gaps."""

    @property
    def is_automatic(self) -> bool:
        """An intercepted script would have had a run for each rank, and a pipeline's row is of its last stage alone."""
        return bool(self._state.spec.written_for) or self._keys.roster.has_stages

    def has_differed(self, key: str) -> bool:
        return key in self._differing

    def candidates(self, columns: Iterable[Column]) -> set[str]:
        """The keys among these whose ranks may need curves though the script has not asked for them."""
        if not self.is_automatic:
            return set()
        found = set()
        for column in columns:
            is_text_of_several = isinstance(column.values[0], str) and column.n > 1
            may_differ = is_text_of_several or list(column.lows) != list(column.highs)
            if self._keys.rules[column.key].per_rank is None and (may_differ or self.has_differed(column.key)):
                found.add(column.key)
        return found

    def beside(
        self, points: Sequence[Point], asked: Collection[str], candidates: Collection[str]
    ) -> dict[str, RowValue]:
        """The ranks' own values at the step of these points."""
        found: dict[str, RowValue] = {}
        many_log = self._is_crowd(self._keys.roster)
        for key, contributions in contributions_by_key(
            points, self._keys.roster.sources, [*asked, *candidates]
        ).items():
            attempt = contributions[0].source.attempt
            if points[0].step >= self._keys.rewinds.end(self._keys.series[key].id, attempt):
                continue
            ranks = spread.own_values(contributions, self._keys.rules[key].reduce)
            if key in asked:
                found |= spread.each_rank(key, ranks)
            elif isinstance(contributions[0].value, Part):
                continue  # the ranks hold parts of one number
            elif self.has_differed(key) or spread.differ(ranks):
                self._note(key)
                is_crowd = len(ranks) > spread.MOST_CURVES or many_log
                found |= spread.extremes(key, ranks) if is_crowd else spread.each_rank(key, ranks)
        return found

    def in_pieces(self, rows: ReducedRows) -> Iterator[tuple[ReducedRows, dict[str, tuple[Floats, Flags]]]]:
        """As `beside`, for a block's rows. A new piece begins where one more key's ranks differ."""
        from ...model.columns.reducing import first_difference

        keys = [key for key in rows.by_key if self._keys.rules[key].per_rank is None] if self.is_automatic else []
        firsts = {key: 0 if self.has_differed(key) else first_difference(rows.by_key[key]) for key in keys}
        starts = {key: first for key, first in firsts.items() if first is not None}
        many_log = bool(starts) and self._is_crowd(self._keys.roster)
        for start, end in itertools.pairwise(sorted({0, *starts.values(), len(rows.steps)})):
            piece = rows.between(start, end) if starts else rows
            curves: dict[str, Any] = {}
            for key in (key for key, first in starts.items() if first <= start):
                self._note(key)
                ranks, values, whole = piece.by_rank[key]
                if many_log or len(ranks) > spread.MOST_CURVES:
                    names = spread.names_of_extremes(key)
                    lines = [values.min(axis=0), values.max(axis=0)]
                else:
                    names = [spread.name_of_rank(key, rank) for rank in ranks]
                    lines = list(values)
                curves |= {name: (line, whole[0]) for name, line in zip(names, lines, strict=True)}
            yield piece, curves

    def _note(self, key: str) -> None:
        if key not in self._differing:
            self._differing.add(key)
            self._journal.save_settings(_KIND, [StoredSetting(key, _NO_WRITER, 0.0, _NO_VALUE)])

    @staticmethod
    def _is_crowd(roster: Roster) -> bool:
        """By the ranks that log at all, so that a cell that lacks most of them does not begin curves of its own."""
        if len(roster.current) <= spread.MOST_CURVES:
            return False
        logging = (writer for writer in roster.current.values() if writer.step is not None)
        return any(count > spread.MOST_CURVES for count, _ in enumerate(logging, 1))

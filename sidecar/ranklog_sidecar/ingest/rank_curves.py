"""Adds the ranks' own values to the export log's entries, where a script asks for them or a mean would hide them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from ranklog._contract.records import Part, RowValue

from ..model import spread
from ..model.reduce import Column, Point, contributions_by_key
from ..model.roster import Roster, Setting
from ..store.journal import Journal, RunState

if TYPE_CHECKING:
    from .cells import Cells

_KIND = "differs"
_NO_WRITER, _NO_VALUE = 0, b"\xc0"


class RankCurves:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, cells: Cells) -> None:
        self._journal = journal
        self._state = state
        self._cells = cells
        self._differing = {setting.key for setting in journal.settings(_KIND)}
        """Once ranks have differed under a key, their curves go on where they agree, or they would have gaps."""

    @property
    def is_automatic(self) -> bool:
        """An intercepted script would have had a run for each rank, and a pipeline's row is of its last stage alone."""
        return bool(self._state.spec.written_for) or self._cells.roster.has_stages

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
            if self._cells.rules[column.key].per_rank is None and (may_differ or self.has_differed(column.key)):
                found.add(column.key)
        return found

    def beside(
        self, points: Sequence[Point], asked: Collection[str], candidates: Collection[str]
    ) -> dict[str, RowValue]:
        """The ranks' own values at the step of these points."""
        cells, found = self._cells, dict[str, RowValue]()
        many_log = self._is_crowd(cells.roster)
        for key, contributions in contributions_by_key(points, cells.roster.sources, [*asked, *candidates]).items():
            attempt = contributions[0].source.attempt
            if points[0].step >= cells.rewinds.end(cells.series[key].id, attempt):
                continue
            ranks = spread.own_values(contributions, cells.rules[key].reduce)
            if key in asked:
                found |= spread.each_rank(key, ranks)
            elif isinstance(contributions[0].value, Part):
                continue  # the ranks hold parts of one number
            elif self.has_differed(key) or spread.differ(ranks):
                self._note(key)
                is_crowd = len(ranks) > spread.MOST_CURVES or many_log
                found |= spread.extremes(key, ranks) if is_crowd else spread.each_rank(key, ranks)
        return found

    def _note(self, key: str) -> None:
        if key not in self._differing:
            self._differing.add(key)
            self._journal.save_settings(_KIND, [Setting(key, _NO_WRITER, 0.0, _NO_VALUE)])

    @staticmethod
    def _is_crowd(roster: Roster) -> bool:
        """By the ranks that log at all, so that a cell that lacks most of them does not begin curves of its own."""
        if len(roster.current) <= spread.MOST_CURVES:
            return False
        logging = (writer for writer in roster.current.values() if writer.step is not None)
        return any(count > spread.MOST_CURVES for count, _ in enumerate(logging, 1))

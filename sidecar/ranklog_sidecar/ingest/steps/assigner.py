"""How a run's calls get their steps, and when its cells close. A run has one way, from its first writer on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Protocol

from ranklog._contract.records import Stepped

from ...model.roster import Roster
from ...model.writer import Writer
from ...store.journal import Journal, RunState
from ..attachments import PendingFiles
from ..rows.cells import Cells
from .by_key import ByKey
from .moves import Mover
from .whole_rows import WholeRows

if TYPE_CHECKING:
    from ...model.columns.parsing import Parsed


class StepAssigner(Protocol):
    """Every method runs inside the caller's transaction, in this order."""

    @property
    def has_unplaced_calls(self) -> bool:
        """Whether some calls have no step yet."""

    def regroup(self, roster: Roster) -> None:
        """It knows of a writer before it gets any of its calls."""

    def take_blocks(self, writer: Writer, blocks: Sequence[Parsed], now: float) -> bool:
        """Most of a batch's calls. Return False to get them one by one."""

    def take(self, writer: Writer, record: Stepped, keys: tuple[str, ...], size: int, now: float) -> None:
        """Each of the batch's other calls."""

    def end_batch(self, writer: Writer, now: float, *, sent_all: bool) -> None:
        """`sent_all` is as for `PendingFiles.release`."""

    def add_to_cells(self, now: float, grace: float) -> Collection[Writer]:
        """Return the writers that this has changed, beyond those that brought a batch."""

    def sweep(self, now: float, grace: float, horizon: float) -> bool:
        """Close a page of what is due. Return True if there may be more."""

    def place_again(self, mover: Mover) -> None:
        """Now that all calls are in, move those that arrived before others which decide their step."""


def assigner_for(journal: Journal, state: RunState, cells: Cells, files: PendingFiles) -> StepAssigner:
    kind = WholeRows if state.spec.whole_rows else ByKey
    return kind(journal, state, cells, files)

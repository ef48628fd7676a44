"""W&B's `log`: which row a call's values belong to."""

import time
from typing import Any

from ..._base import UnloggableError, warn_once
from ..._contract.records import LARGEST_STEP
from ..._contract.step_metrics import Axes
from ..._run.member import Member


class RowCounter:
    """One process's count of a run's rows."""

    def __init__(self, step: int, last: dict[str, Any]) -> None:
        """`last` has each key's last value."""
        self.step = step
        self.axes = Axes({})
        self._last = last
        self._counted = True
        self.filled: int | None = None
        """The last row that it has put anything in."""

    def log(self, member: Member, row: dict[str, Any], step: int | None, commit: bool | None) -> bool:
        """Return whether the row was taken."""
        if step is not None and not self._go_to(member, step, len(row)):
            return False
        if self.axes.patterns and member.rank == 0 and (lacking := self.axes.lacking(row)):
            row = {axis: self._last.get(axis, 0) for axis in lacking} | row
        here = self.step
        closes = commit or (commit is None and step is None)
        if not row and self.filled != here:  # W&B makes a row even of no values
            row = {"_timestamp": time.time()}
        self.filled = here
        self.step = here + closes
        encoder = member.encoder
        encoder.log_row(row, here, self._counted)
        if writer := encoder.output.writer:
            writer.next_step = self.step
        return True

    def log_next(self, member: Member, floats: dict[str, float]) -> None:
        """The usual call: floats under known keys, with no step, and no step metric to add."""
        self.filled = here = self.step
        self.step = here + 1
        encoder = member.encoder
        encoder.log_known(floats, here, self._counted)
        if writer := encoder.output.writer:
            writer.next_step = self.step

    def _go_to(self, member: Member, step: int, count: int) -> bool:
        """A resumed job may begin at an earlier step. The journal then takes its values, though W&B does not."""
        if not 0 <= step <= LARGEST_STEP:
            member.output.refuse(None, UnloggableError(f"the step {step} is below 0 or too large", "bad_step"), count)
            return False
        if step < self.step and self.filled is not None:
            error = UnloggableError(f"as in W&B, the step {step} must not be below {self.step}", "earlier_step")
            member.output.refuse(None, error, count)
            return False
        if step < self.step and member.rank == 0 and "wandb" in member.ref.spec.destinations:
            steps = f"the steps from {step} to {self.step - 1}"
            warn_once((member.ref.key, "went back"), f"W&B takes no step twice, so {steps} will be only in the journal")
        self.step = step
        self._counted = False
        return True

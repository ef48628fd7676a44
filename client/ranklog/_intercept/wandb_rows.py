"""W&B's `log`: which row a call's values belong to, and what becomes of a value that is no number."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .._base import UnloggableError, warn_once
from .._contract.step_metrics import Axes
from .._log import dtensor, media, values, wandb_objects
from .._run.member import Member

_LONGEST_LIST = 32  # W&B makes a histogram of a larger array
_are_numbers = frozenset([float, int]).issuperset


class Rows:
    """One process's count of a run's rows."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.last: dict[str, Any] = {}
        """Each key's last number or text."""
        self.axes = Axes({})
        self._counted = True
        self._begun = False

    def log(self, member: Member, data: Mapping[str, Any], step: Any, commit: bool | None) -> None:
        encoder = member.encoder
        if type(data) is dict and _are_numbers(map(type, data.values())):
            self.last.update(row := data)
        else:
            row = dict(self._flat(member, data, ""))
            self.last.update((key, value) for key, value in row.items() if isinstance(value, int | float | str))
        if step is not None and not self._go_to(member, step, len(row)):
            return
        if member.summary:  # the later of the two stands
            for key in member.summary.keys() & row:
                del member.summary[key]
        if self.axes.patterns and member.rank == 0 and (lacking := self.axes.lacking(row)):
            row = {axis: self.last.get(axis, 0) for axis in lacking} | row
        self._begun, step, closes = True, self.step, commit or (commit is None and step is None)
        self.step = step + closes
        encoder.log_row(row, step, self._counted)
        if writer := encoder.output.writer:
            writer.next_step = self.step

    def _go_to(self, member: Member, given: Any, count: int) -> bool:
        """A resumed job may begin at an earlier step. The journal then takes its values, though W&B does not."""
        output = member.output
        try:
            step = given if type(given) is int else values.to_step(_item(given), output.limits)
            if not 0 <= step <= 2**53:
                raise UnloggableError(f"the step {step} is below 0 or too large", "bad_step")
            if step < self.step and self._begun:
                raise UnloggableError(f"as in W&B, the step {step} must not be below {self.step}", "earlier_step")
        except UnloggableError as error:
            output.refuse(None, error, count)
            return False
        if step < self.step and member.rank == 0 and "wandb" in member.ref.spec.backends:
            warning = (
                f"W&B takes no step twice, so the steps from {step} to {self.step - 1} will be only in the journal"
            )
            warn_once((member.ref.key, "went back"), warning)
        self.step, self._counted = step, False
        return True

    def _flat(self, member: Member, data: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        """W&B shows a nested key with dots."""
        for name, value in data.items():
            key = f"{prefix}{name}"
            try:
                if isinstance(value, Mapping) and key.count(".") < 100:
                    yield from self._flat(member, value, f"{key}.")
                elif value is not None:
                    yield key, _plain(value)
            except Exception as error:  # a user's object may raise anything
                member.output.refuse(key, error)


def _plain(value: Any) -> Any:
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        if (size := math.prod(value.shape)) == 1:
            return _item(value)
        value = media.Histogram(value, num_bins=32) if size > _LONGEST_LIST else value.tolist()
    if type(value) in (list, tuple) and not (value and (wandb_objects.kinds_of(value[0]) or media.items_of(value[:1]))):
        warn_once("lists", "a list of numbers is logged as text")
        return json.dumps(value, default=str)
    return value


def _item(value: Any) -> Any:
    """As W&B does, this waits for the GPU: a row cannot be closed while one of its values is still on its way."""
    return value.item() if hasattr(value, "item") and not dtensor.is_sharded(value) else _local(value)


def _local(value: Any) -> Any:
    return value.cpu() if dtensor.is_sharded(value) and values.is_on_device(value) else value

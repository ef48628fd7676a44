"""The last step of each key that a process has logged, from which a call with no step counts on."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_MOST_IN_A_SHAPE = 1000


@dataclass(slots=True)
class Shape:
    """Keys that were logged together. While calls repeat them, only this one step is kept up."""

    keys: frozenset[str] = frozenset()
    step: int = 0


class Steps:
    """A key that is here has passed every check. Callers hold the encoder's lock, but to move the shape's step."""

    def __init__(self, keys_per_call: int) -> None:
        self.shape = Shape()
        self._most = min(keys_per_call, _MOST_IN_A_SHAPE)
        self._steps: dict[str, int] = {}
        self._uncommitted: dict[str, int] = {}

    def reshape(self, keys: Collection[str], step: int | None) -> Shape | None:
        """None if some of the keys are new, or would count on from different steps."""
        self._change_to(Shape())
        lasts = set(map(self._steps.get, keys))
        if None in lasts or len(keys) > self._most or self._uncommitted or (step is None and len(lasts) > 1):
            return None
        self._change_to(shape := Shape(frozenset(keys), lasts.pop() or 0))  # a signal handler may have set another
        return shape

    @contextlib.contextmanager
    def changing(self, *, commit: bool | None) -> Iterator[dict[str, int]]:
        """Under W&B's `commit=False`, keys stay at their step until a call commits. None is for a given step."""
        self._change_to(Shape())
        before = dict(self._steps) if commit is False else {}
        yield self._steps
        if commit:
            self._steps |= self._uncommitted
            self._uncommitted.clear()
        for key, step in self._steps.items() if commit is False else ():
            if step != before.get(key, -1):
                self._uncommitted[key], self._steps[key] = step, step - 1

    def _change_to(self, new: Shape) -> None:
        """Threads and signal handlers come in at calls, so there is none between the check and the change."""
        while True:
            old, step = self.shape, self.shape.step
            lasts = dict.fromkeys(old.keys, step)
            if self.shape is old and old.step == step:
                self._steps |= lasts
                self.shape = new
                return

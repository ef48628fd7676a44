"""The last step of each key that a process has logged, from which a call with no step counts on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

_TEXT = frozenset([str])


class Steps:
    """A key that is here has passed every check."""

    def __init__(self) -> None:
        self._steps: dict[str, int] = {}
        self._uncommitted: dict[str, int] = {}
        self._last: tuple[tuple[str, ...], int] = (), 0
        """The keys of the last call and their step. While calls repeat them, `_steps` lags behind."""

    def repeat(self, keys: tuple[str, ...], step: int | None, most: int) -> int | None:
        """Move keys to one step, and return it. None if some are new, or would count on from different steps."""
        if step is None and self._uncommitted:
            return None
        known, last = self._last
        if keys == known:
            step = last + 1 if step is None else step
        else:
            self._catch_up()
            if len(keys) > most or not _TEXT.issuperset(map(type, keys)):
                return None
            if None in (lasts := set(map(self._steps.get, keys))) or (step is None and len(lasts) > 1):
                return None
            step = self._steps[keys[0]] + 1 if step is None else step
        self._last = keys, step
        return step

    @contextlib.contextmanager
    def changing(self, *, commit: bool | None) -> Iterator[dict[str, int]]:
        """Under W&B's `commit=False`, keys stay at their step until a call commits. None is for a given step."""
        self._catch_up()
        before = dict(self._steps) if commit is False else {}
        yield self._steps
        if commit:
            self._steps |= self._uncommitted
            self._uncommitted.clear()
        for key, step in self._steps.items() if commit is False else ():
            if step != before.get(key, -1):
                self._uncommitted[key], self._steps[key] = step, step - 1

    def _catch_up(self) -> None:
        (keys, step), self._last = self._last, ((), 0)
        self._steps.update(dict.fromkeys(keys, step))

"""The last step of each key that a process has logged, from which a call with no step counts on.

There is no lock, since a signal handler must never wait for one. Python lets another thread, a handler or a finalizer
in only at a call, a loop's turn or a new container, so each check here has none of those before its change.
"""

from collections.abc import Collection
from typing import NamedTuple


class KeyStep(NamedTuple):
    """The step that one key's value has been given."""

    step: int
    counted: bool
    """The step was counted from 0, with none ever given for the key. In a resumed run, the daemon moves it on."""


class KeySet:
    """Keys that were logged together. While calls repeat them, only this one place is kept up."""

    __slots__ = ("counted", "floats", "keys", "order", "step")

    def __init__(self, keys: Collection[str] = (), step: int = 0, counted: bool = False) -> None:
        self.keys = frozenset(keys)
        self.order = list(keys)
        self.floats = [float] * len(keys)
        """With `order`, what a call is compared with. Lists compare faster than anything else."""
        self.step = step
        self.counted = counted


class Steps:
    """A key that is here has passed every check."""

    def __init__(self, keys_per_call: int) -> None:
        self.key_set = KeySet()
        self._most = keys_per_call
        self._steps: dict[str, int] = {}
        self._counted: dict[str, bool] = {}
        self._uncommitted: dict[str, int] = {}
        self._changes = 0

    def __contains__(self, key: str) -> bool:
        return key in self._steps

    def __len__(self) -> int:
        return len(self._steps)

    def take(self, key: str, step: int | None, *, commit: bool) -> KeyStep:
        """Give one key its step. Under W&B's `commit=False` it stays there, until a call commits."""
        stays = step is None and not commit
        while key in self.key_set.keys or (stays and self.key_set.keys):
            self.drop_key_set()
        self._changes += 1
        if key not in self._steps:
            self._steps[key] = -1
            self._counted[key] = True
        if step is None:
            step = self._steps[key] + 1
        else:
            self._counted[key] = False
        if stays:
            self._uncommitted[key] = step
        else:
            self._steps[key] = step
            if key in self._uncommitted:
                del self._uncommitted[key]
        return KeyStep(step, self._counted[key])

    def skip_to(self, key: str, step: int) -> None:
        own = self.take(key, None, commit=True)
        self.take(key, max(own.step, step) - 1, commit=True)
        self._counted[key] = own.counted

    def last(self, key: str) -> KeyStep:
        key_set = self.key_set
        if key in key_set.keys:
            return KeyStep(key_set.step, key_set.counted)
        return KeyStep(self._uncommitted.get(key, self._steps[key]), self._counted[key])

    def highest(self) -> int:
        """Of the committed steps; -1 before the first."""
        return max([*self._steps.values(), self.key_set.step if self.key_set.keys else -1])

    def commit(self) -> None:
        if self._uncommitted:
            none: dict[str, int] = {}
            self._steps |= self._uncommitted
            self._uncommitted = none

    def use_key_set(self, keys: Collection[str], step: int | None) -> KeySet | None:
        """None if some of the keys are new, or would count on from different places."""
        self.drop_key_set()
        changes = self._changes
        lasts = set(map(self._steps.get, keys))
        counted = set(map(self._counted.get, keys))
        if None in lasts or len(keys) > self._most or (step is None and len(lasts) + len(counted) > 2):
            return None
        key_set = KeySet(keys, lasts.pop() or 0, bool(counted.pop()))
        if changes != self._changes or self.key_set.keys or self._uncommitted:
            return None
        self.key_set = key_set
        return key_set

    def drop_key_set(self) -> None:
        """Hand the set's place back to its keys."""
        while (old := self.key_set).keys:
            step = old.step
            counted = old.counted
            steps = dict.fromkeys(old.keys, step)
            counts = dict.fromkeys(old.keys, counted)
            none = KeySet()
            if self.key_set is old and old.step == step and old.counted == counted:
                self._steps |= steps
                self._counted |= counts
                self._changes += 1
                self.key_set = none

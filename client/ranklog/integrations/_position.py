"""Where training stands, so that a call with no step lands there and not on 0, 1, 2."""

import itertools
import weakref
from collections import Counter
from collections.abc import Mapping
from typing import Any

from .._base import suppress, warn_once
from .._contract import checks
from .._log import values
from .._run.access import member_of
from .._run.handle import Run
from .._run.member import Member


class _Position:
    """Where training stands in one run."""

    def __init__(self) -> None:
        self.step = 0
        self.counted = True
        """It comes from counting calls, so in a resumed run the daemon moves it on."""
        self._calls: Counter[str] = Counter()
        self._placed: dict[str, int] = {}
        self._given: dict[str, tuple[int, int]] = {}
        """The first and the last step that each key was given."""

    def follow(self, keys: list[str], step: int) -> str | None:
        """Take a step that the caller gave, and return a key that has started over."""
        self.step = step
        self.counted = False
        again = None
        for key in keys:
            first, last = self._given.get(key, (step, step))
            self._given[key] = first, step
            if step == first < last:
                again = key
        return again

    def place(self, keys: list[str], *, leading: bool, commit: bool) -> tuple[int, list[str]]:
        """A call's step, and the keys that skip ahead to it. One that is there already would lose its value."""
        following = {key: self._placed.get(key, -1) + 1 for key in keys}
        step = max(self.step, *following.values())
        if commit:
            self._placed |= dict.fromkeys(keys, step)
        if commit and leading:
            # By calls and not by steps, or a few extra calls on one rank would part its steps from the others'.
            self._calls.update(keys)
            if (most := max(self._calls[key] for key in keys) - 1) > self.step:
                self.step = most
                self.counted = True
        return step, [key for key, own in following.items() if own < step]


_positions: weakref.WeakKeyDictionary[Member, _Position] = weakref.WeakKeyDictionary()


def log(run: Run, data: Any, step: Any, *, now: int | None = None, media: bool = False, **options: Any) -> None:
    """`run.log`, with no step meaning `now`, or else the step of the latest numbers."""
    with suppress(Exception):  # `run.log` meets the same trouble, and counts it
        step = _choose(member_of(run), data, step, now, media, options.get("commit") is not False)
    run.log(data, step, **options)


def _choose(member: Member, data: Mapping[str, Any], step: Any, now: int | None, media: bool, commit: bool) -> Any:
    limits = member.output.limits
    keys = [key for key, _ in itertools.islice(checks.flatten(data, limits), limits.keys_per_call)]
    if member.ref.disabled or not keys:
        return step
    position = _positions.get(member) or _positions.setdefault(member, _Position())
    if step is not None:
        if not media and (key := position.follow(keys, values.to_step(step, limits))):
            warn_once(
                (member.ref.key, "again"),
                f"{key!r} has gone back to its first step, and replaces its earlier values in the run "
                f"{member.ref.spec.name}. Make a logger for each fold or trial, or let the steps go on.",
            )
        return step
    if now is not None:
        position.step = now
        position.counted = False
    counted = position.counted
    step, skipping = position.place(keys, leading=not media and now is None, commit=commit)
    if now is not None or (skipping and not counted):
        return step
    for key in skipping:
        member.encoder.skip_to(key, step)
    return None

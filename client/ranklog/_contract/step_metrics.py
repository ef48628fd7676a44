"""The keys that `define_metric(step_metric=...)` plots others against."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase


def matches(key: str, pattern: str) -> bool:
    """In a pattern, only `*` is special."""
    return fnmatchcase(key, pattern.replace("[", "[[]").replace("?", "[?]"))


def specificity(pattern: str) -> tuple[bool, int, str]:
    """Of the patterns that match a key, the greatest wins."""
    return "*" not in pattern, len(pattern.replace("*", "")), pattern


class Axes(dict[str, str | None]):
    """Each key's step metric, or None."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self.patterns = patterns

    def __missing__(self, key: str) -> str | None:
        best = max((pattern for pattern in self.patterns if matches(key, pattern)), key=specificity, default=None)
        axis = self[key] = None if best is None or self.patterns[best] == key else self.patterns[best]
        return axis

    def lacking(self, keys: Collection[str]) -> set[str]:
        """The step metrics of these keys that are not among them."""
        return {axis for key in keys if (axis := self[key]) and axis not in keys} if self.patterns else set()

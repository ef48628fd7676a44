"""The patterns of `define_metric`, and the keys that its `step_metric` plots others against."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase


class Patterns:
    """Finds the patterns that match a key by their two ends, so that thousands cost no more than a few."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: set[str] = set()
        self._by_ends: dict[tuple[int, int], dict[tuple[str, str], list[str]]] = {}
        for pattern in patterns:
            if "*" in pattern:
                start = pattern.partition("*")[0]
                end = pattern.rpartition("*")[2]
                self._by_ends.setdefault((len(start), len(end)), {}).setdefault((start, end), []).append(pattern)
            else:
                self._exact.add(pattern)

    def matching(self, key: str) -> list[str]:
        """The most specific is last. In a pattern, only `*` is special."""
        found = [
            pattern
            for (start, end), patterns in self._by_ends.items()
            for pattern in patterns.get((key[:start], key[len(key) - end :]), ())
            if fnmatchcase(key, pattern.replace("[", "[[]").replace("?", "[?]"))
        ]
        found.sort(key=lambda pattern: (len(pattern.replace("*", "")), pattern))
        return [*found, key] if key in self._exact else found


class Axes(dict[str, str | None]):
    """Each key's step metric, or None."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self.patterns = patterns
        self._index: Patterns | None = None

    def __missing__(self, key: str) -> str | None:
        index = self._index = self._index or Patterns(self.patterns)
        best = next(reversed(index.matching(key)), None)
        axis = self[key] = None if best is None or self.patterns[best] == key else self.patterns[best]
        return axis

    def lacking(self, keys: Collection[str]) -> set[str]:
        """The step metrics of these keys that are not among them."""
        return {axis for key in keys if (axis := self[key]) and axis not in keys} if self.patterns else set()

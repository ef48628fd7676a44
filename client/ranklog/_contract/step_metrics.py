"""The patterns of `define_metric`, and the keys that its `step_metric` plots others against."""

from collections.abc import Collection, Iterable, Mapping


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
            if _has_room_for_the_middle(key, pattern)
        ]
        found.sort(key=lambda pattern: (len(pattern.replace("*", "")), pattern))
        return [*found, key] if key in self._exact else found


def _has_room_for_the_middle(key: str, pattern: str) -> bool:
    """Given that the two ends match: whether the pattern's other pieces lie between those, in their order."""
    start, *middle, end = pattern.split("*")
    position = len(start)
    limit = len(key) - len(end)
    for piece in middle:
        found = key.find(piece, position, limit)
        if found < 0:
            return False
        position = found + len(piece)
    return position <= limit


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

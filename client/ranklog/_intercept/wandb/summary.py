"""`run.summary` as this process knows it, so that reading it seldom needs the daemon."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..._contract.views import RunDetail


class ShownSummary:
    """Values by their keys as the dashboard shows them, with dots."""

    def __init__(self, paths: Mapping[str, tuple[str, ...]]) -> None:
        """`paths` has the parts of each key that is nested."""
        self.values: dict[str, Any] = {}
        self.earlier: dict[str, Any] = {}
        """What a resumed run had."""
        self.removed: set[str] = set()
        self._paths = paths

    def forget_below(self, key: str) -> list[str]:
        """Return the keys that lay under this one."""
        path = self._paths.get(key, (key,))
        below = [other for other, parts in list(self._paths.items()) if parts[: len(path)] == path != parts]
        return [other for other in below if self.values.pop(other, None) is not None]

    def as_tree(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """`stored` is the daemon's summary, which has other processes' values, and each key's aggregates."""
        own = {key: value for key, value in self.values.copy().items() if not _is_aggregated(stored.get(key))}
        values = {key: value for key, value in {**self.earlier, **stored}.items() if key not in self.removed} | own
        tree: dict[str, Any] = {}
        for key in sorted(values, key=lambda each: len(self._paths.get(each, ()))):
            *parents, last = self._paths.get(key, (key,))
            branch = tree
            for parent in parents:
                inner = branch.get(parent)
                branch[parent] = dict(inner) if isinstance(inner, dict) else {}
                branch = branch[parent]
            branch[last] = values[key]
        return tree


def of_journal(run: RunDetail) -> dict[str, Any]:
    return dict(_as_the_sdk_made_them(run.summary))


def _as_the_sdk_made_them(summary: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in summary.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and "kind" in first and "original" in first:
            yield key, json.loads(first["original"]["json"])
        elif value is not None:
            yield key, value


def _is_aggregated(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and value.keys() <= {"min", "max", "mean", "last", "first"}

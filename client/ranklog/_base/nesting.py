"""Nested dicts as flat ones."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted(entries: Mapping[str, Any], prefix: str = "", dot: str = ".") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts, each under its whole path."""
    for key, value in entries.items():
        if isinstance(value, dict) and value:
            yield from dotted(value, f"{prefix}{key}{dot}", dot)
        else:
            yield prefix + key, value

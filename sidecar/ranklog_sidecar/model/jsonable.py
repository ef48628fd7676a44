"""Strict JSON for the CLI and the HTTP API, where non-finite numbers are strings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec


def plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def to_json(value: Any) -> bytes:
    return msgspec.json.encode(plain(value))


def dotted(entries: Mapping[str, Any], prefix: str = "", dot: str = ".") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts, each under its whole path."""
    for key, value in entries.items():
        if isinstance(value, dict) and value:
            yield from dotted(value, f"{prefix}{key}{dot}", dot)
        else:
            yield prefix + key, value

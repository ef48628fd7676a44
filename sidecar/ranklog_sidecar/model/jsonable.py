"""Strict JSON for the CLI and the HTTP API, where non-finite numbers are strings."""

import math
from typing import Any

import msgspec


def plain(value: Any) -> Any:
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        if math.isnan(value):
            return "NaN"
        return "Infinity" if value > 0 else "-Infinity"
    if value is None or type(value) is int:
        return value
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def to_json(value: Any) -> bytes:
    return msgspec.json.encode(plain(value))


def exact(value: Any) -> str:
    """With every digit, which a browser's own reading of JSON would not keep."""
    text = plain(value)
    return text if isinstance(text, str) else msgspec.json.format(to_json(text), indent=0).decode()

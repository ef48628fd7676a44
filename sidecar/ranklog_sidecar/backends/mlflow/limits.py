"""Names, values and batches within MLflow's rules."""

import functools
import hashlib
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ranklog._base import shorten

from ...model.jsonable import plain

METRICS, PARAMS = 1000, 100
LONGEST_PARAM, LONGEST_TAG = 6000, 5000
_LONGEST_NAME = 250
_BATCH_BYTES = 900_000


@functools.lru_cache(maxsize=4096)
def name(key: str) -> str:
    """One that had to change ends in a hash, so that no two become the same."""
    allowed = posixpath.normpath(re.sub(r"[^/\w.\- ]", "_", key)).lstrip("/")
    allowed = "_" + allowed if allowed.startswith("..") or allowed in ("", ".") else allowed
    if allowed != key:
        allowed += "-" + hashlib.sha256(key.encode()).hexdigest()[:6]
    return allowed if len(allowed) <= _LONGEST_NAME else name(shorten(allowed, _LONGEST_NAME - 10))


def text(value: Any, longest: int) -> str:
    return (value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False))[:longest]


def metric(key: str, value: int | float, time: float, step: int) -> dict[str, Any]:
    return {"key": name(key), "value": plain(float(value)), "timestamp": int(time * 1000), "step": step}


def batches(items: Iterable[dict[str, Any]], most: int) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for item in items:
        own = 100 + 12 * (len(item["key"]) + len(str(item["value"])))  # the server counts a character's escapes
        if len(batch) == most or size + own > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += own
    if batch:
        yield batch

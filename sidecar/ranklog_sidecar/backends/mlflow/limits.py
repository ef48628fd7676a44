"""Names, paths, values and batches within MLflow's rules."""

import functools
import hashlib
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from ranklog._base import shorten

from ...model.jsonable import plain
from .. import content

METRICS = 1000
PARAMS = 100
LONGEST_PARAM = 6000
LONGEST_TAG = 5000
LONGEST_NAME = 250
_LONGEST_FILE_NAME = 255
_BATCH_BYTES = 900_000


@functools.lru_cache(maxsize=4096)
def name(key: str) -> str:
    """A metric's, a param's or a tag's. One that had to change ends in a hash, so that no two become the same."""
    parts = posixpath.normpath(re.sub(r"[^/\w.\- :]", "_", key)).lstrip("/").split("/")
    allowed = "/".join("_.." if part == ".." else part for part in parts)
    if allowed.startswith("..") or allowed in ("", "."):
        allowed = f"_{allowed}"
    if allowed != key:
        allowed += _mark(key)
    return allowed if len(allowed) <= LONGEST_NAME else name(shorten(allowed, LONGEST_NAME - 10))


def path(given: str) -> str:
    """Among a run's artifacts. The server would decode %2e%2e, and take # ? and ; for parts of a URL."""
    allowed = content.safe_path(re.sub("[%#?;]", "_", given))
    if allowed == given:
        return allowed
    stem, extension = posixpath.splitext(allowed)
    return stem + _mark(given) + extension


class Names:
    """A run's metrics, its params or its tags. A file store keeps each as a file, so it cannot have `a` and `a/b`."""

    def __init__(self, taken: Iterable[str], *, are_files: bool) -> None:
        self._are_files = are_files
        self._files = set(taken)
        self._folders = {folder for each in self._files for folder in _folders_of(each)}

    def of(self, key: str) -> str:
        wanted = name(key)
        if not self._are_files or wanted in self._files:
            return wanted
        is_too_long = any(len(part.encode()) > _LONGEST_FILE_NAME for part in wanted.split("/"))
        if is_too_long or wanted in self._folders or not self._files.isdisjoint(_folders_of(wanted)):
            wanted = wanted.replace("/", "_")[:60] + _mark(key)
        self._files.add(wanted)
        self._folders.update(_folders_of(wanted))
        return wanted


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


def fitted(text: str, longest: int) -> str:
    """Postgres stores no NUL, so that becomes the sign for one."""
    return text.replace("\0", "␀")[:longest]


def batches(items: Iterable[Any], most: int) -> Iterator[list[Any]]:
    """Of MLflow's metrics, params or tags."""
    batch: list[Any] = []
    size = 0
    for item in items:
        own = 100 + 12 * (len(item.key) + len(str(item.value)))  # the server counts a character's escapes
        if len(batch) == most or size + own > _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(item)
        size += own
    if batch:
        yield batch


def _mark(given: str) -> str:
    return "-" + hashlib.sha256(given.encode()).hexdigest()[:6]


def _folders_of(file: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(file).parents]

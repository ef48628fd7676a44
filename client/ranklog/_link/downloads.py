"""Saves a run's file or artifact."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._base import RanklogError, RefusedError, suppress
from .._base.backups import set_aside
from .._contract.queries import FindFiles, ReadFile
from .._contract.records import Blob

Ask = Callable[[Any, Any], Any]


def save(
    ask: Ask,
    run: str,
    name: str,
    directory: Path,
    version: int | str | None,
    advance: Callable[[int, int], None] = lambda size, total: None,
) -> Path:
    """`advance` is told the size of each chunk, and that of all the files."""
    blobs: list[Blob] = ask(FindFiles(run, name, version), list[Blob])
    paths = [directory.joinpath(*_inside(blob.name)) for blob in blobs]
    total = sum(blob.size for blob in blobs)
    for blob, path in zip(blobs, paths, strict=True):
        _fetch(ask, run, blob, path, lambda size: advance(size, total))
    return paths[0] if len(paths) == 1 else directory


def _inside(name: str) -> list[str]:
    """The name's path components, made safe: whoever logged the file must not choose where it lands."""
    return [part for part in name.replace("\0", "_").split("/") if part not in ("", ".", "..")] or ["file"]


def _fetch(ask: Ask, run: str, blob: Blob, path: Path, advance: Callable[[int], None]) -> None:
    """Download one file. It takes the place of an older file only once it is whole."""
    import hashlib

    digest = hashlib.sha256()
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            while file.tell() < blob.size and (chunk := ask(ReadFile(run, blob.sha256, file.tell()), bytes)):
                digest.update(chunk)
                advance(file.write(chunk))
        if digest.hexdigest() != blob.sha256:
            raise RanklogError(f"{blob.name} is damaged where it is stored: it does not match its hash")
        with suppress(FileNotFoundError):
            _keep_only_copy(ask, run, path)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _keep_only_copy(ask: Ask, run: str, path: Path) -> None:
    """Set aside the file at the path, unless the run holds its content, which can then be downloaded again."""
    import hashlib

    status = path.stat()
    digest = hashlib.sha256()
    if not path.is_file():
        raise RanklogError(f"{path} is in the way, and is not a file; move it, or download to another directory")
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    try:
        ask(ReadFile(run, digest.hexdigest(), status.st_size), bytes)
    except RefusedError:
        if os.path.samestat(status, path.stat()):  # else another rank has downloaded it meanwhile
            set_aside(path)

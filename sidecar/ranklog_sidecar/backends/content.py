"""What backends need of media and files: safe names, labels, and paths with the right extension."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ranklog._base import suppress
from ranklog._contract.records import Blob, Media

from ..store.journal import StoredFiles
from .interface import Target


def safe_path(name: str) -> str:
    """A client chose the name, so it must not lead out of a directory."""
    parts = [part.encode()[-200:].decode(errors="ignore") for part in re.sub(r"[\x00-\x1f\\]", "_", name).split("/")]
    return "/".join("__" if part == ".." else part for part in parts if part not in ("", ".")) or "file"


def file_name(item: StoredFiles) -> str:
    name = safe_path(item.record.name)
    return f"rank{item.rank}/{name}" if item.contested else name


def artifact_name(name: str) -> str:
    return re.sub("[^A-Za-z0-9_.-]", "-", name)[:100]


def label(item: Media, among: Sequence[Media]) -> str | None:
    """The caption, with the rank unless all is rank 0's."""
    rank = f"rank {item.rank}" if any(other.rank for other in among) else None
    return ": ".join(filter(None, (rank, item.caption))) or None


def extension(blob: Blob) -> str:
    return re.sub("[^.a-z0-9]", "", Path(blob.name).suffix.lower())[:10]


def with_extension(target: Target, blob: Blob) -> Path:
    """The SDKs tell a format by its file name."""
    return link(target, blob, path_with_extension(target, blob))


def path_with_extension(target: Target, blob: Blob) -> Path:
    return target.directory / "content" / f"{blob.sha256}{extension(blob)}"


def link(target: Target, blob: Blob, path: Path) -> Path:
    source = target.blobs.checked(blob.sha256)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.exists() and path.samefile(source)):
        path.unlink(missing_ok=True)
        with suppress(OSError):  # not every file system has links
            (os.symlink if source.is_symlink() else os.link)(source.resolve(), path)
        if not path.exists():
            shutil.copyfile(source, path)
    return path


def read_table(target: Target, item: Media) -> tuple[list[str], list[list[Any]]]:
    """A cell that held an image is a Blob."""
    table = json.loads(target.blobs.checked(item.files[0].sha256).read_bytes())

    def restore(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(restore, cell))
        return item.files[cell["_image"]] if isinstance(cell, dict) and list(cell) == ["_image"] else cell

    return table["columns"], [list(map(restore, row)) for row in table["data"]]

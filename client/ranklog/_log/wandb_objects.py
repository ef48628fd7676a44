"""Turns the objects of W&B's own SDK into ours. They are known by their classes' names, so it is never imported."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._base import UnloggableError, suppress
from . import media

Ignore = Callable[[str], None]
"""Says that something, by name, is not carried."""


def kinds_of(value: Any) -> set[str]:
    return {kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("wandb.")}


def to_media(value: Any, ignore: Ignore) -> Any:
    """Anything else comes back as it is."""
    if type(value) in (list, tuple):
        return [to_media(item, ignore) for item in value] if value and kinds_of(value[0]) else value
    if not (kinds := kinds_of(value)):
        return value
    caption = getattr(value, "_caption", None)
    if "Image" in kinds and value._path:
        for part in ("masks", "boxes"):
            if getattr(value, f"_{part}", None):
                ignore(f"wandb.Image({part}=...)")
        return media.Image(value._path, caption)
    if "Audio" in kinds and value._path:
        return media.Audio(value._path, caption=caption)
    if "Video" in kinds:
        return media.Video(value._path, caption)
    if "Html" in kinds:
        return media.Html(Path(value._path))
    if "Histogram" in kinds:
        return media.Histogram(np_histogram=(value.histogram, value.bins))
    if "Table" in kinds:
        return media.Table(value.columns, [[_cell(cell, ignore) for cell in row] for row in value.data])
    ignore(f"wandb.{type(value).__name__}")
    raise UnloggableError(f"a wandb.{type(value).__name__} is not carried")


def chart(key: str, value: Any) -> tuple[str, Any, Any] | None:
    """For what `wandb.plot` makes: the key and the table to log, and the panel that draws it."""
    if "CustomChart" not in kinds_of(value):
        return None
    value.set_key(key)
    return value.spec.table_key, value.table, value.spec.config_value


def files_of(artifact: Any, ignore: Ignore) -> dict[str, Path]:
    entries = artifact.manifest.entries
    if not all(entry.local_path for entry in entries.values()):
        ignore("wandb.Artifact.add_reference")
    return {name: Path(entry.local_path) for name, entry in entries.items() if entry.local_path}


def mark_logged(artifact: Any) -> None:
    """The SDK has copied the files to a staging folder, which its service would now empty."""
    artifact.finalize()
    artifact.wait = lambda timeout=None: artifact  # its content is on disk, and the rest is the sidecar's work
    for copy in _staged_copies(artifact):
        with suppress(OSError):
            copy.unlink()


def _staged_copies(artifact: Any) -> list[Path]:
    """With the policy "immutable" the SDK makes no copy, and the entry names the user's own file."""
    staging = Path(sys.modules["wandb.env"].get_data_dir(), "artifacts", "staging").expanduser().resolve()
    originals = {Path(path) for path in artifact._added_local_paths}
    paths = (Path(entry.local_path) for entry in artifact.manifest.entries.values() if entry.local_path)
    return [path for path in paths if path not in originals and path.parent.resolve() == staging]


def _cell(cell: Any, ignore: Ignore) -> Any:
    if isinstance(cell, list | tuple) and cell and kinds_of(cell[0]):
        return [_cell(item, ignore) for item in cell]
    if (kinds := kinds_of(cell)) and "Image" not in kinds and "WBValue" in kinds:
        ignore(f"wandb.{type(cell).__name__} in a Table")
        return None
    return to_media(cell, ignore) if "Image" in kinds else cell

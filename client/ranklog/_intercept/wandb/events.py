"""Saves TensorBoard's event files with the run, as W&B does for `sync_tensorboard`."""

import os
from pathlib import Path
from typing import Any

from ..._log.following import SavedFiles


class EventFiles:
    """Those that this process has begun since the SDK told of their folder."""

    def __init__(self, saved: SavedFiles) -> None:
        self._saved = saved
        self._folders: dict[Path, tuple[Path | None, set[Path]]] = {}
        """Each with its root, if the script gave one, and the files that are known."""

    def add(self, record: Any) -> None:
        folder = Path(os.path.abspath(record.log_dir))
        if record.save and folder not in self._folders:
            self._folders[folder] = Path(os.path.abspath(record.root_dir)) if record.root_dir else None, _files(folder)

    def look(self) -> None:
        folders = self._folders.copy()
        for folder, (given, known) in folders.items():
            root = given or (Path(os.path.commonpath(list(folders))) if len(folders) > 1 else _root_of(folder))
            for file in _files(folder) - known:
                known.add(file)
                self._saved.add(os.path.relpath(file, root), file, "live")


def _root_of(folder: Path) -> Path:
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


def _files(folder: Path) -> set[Path]:
    return set(folder.glob("*tfevents*"))

"""Keeps an offline run in the folder that the script's own SDK has named, so that `wandb sync` finds it there."""

import os
import shutil
from pathlib import Path

from ranklog._base import suppress

from ..owner import owners_umask

_NOTE = "folder"
"""Beside the progress file, it names the log that was last written in a job's folder."""


class JobFolder:
    """A copy of the folder that the exporter's SDK fills. It grows with that, and replaces no file of the script's."""

    def __init__(self, path: Path, built: Path, id: str, shelf: Path) -> None:
        self.path = path
        self._built = built
        self._log = f"run-{id}.wandb"
        self._copied = 0
        self._known: dict[Path, int] = {}
        """The files that are in both, each with its inode."""
        self._note = shelf / _NOTE

    def update(self) -> None:
        """A folder that has gone, or that cannot be written, holds nothing up: the shelf gets the run too."""
        with suppress(OSError):
            if not self._copied:
                self._begin()
            self._copy_files()
            with (self._built / self._log).open("rb") as source, (self.path / self._log).open("ab") as copy:
                source.seek(self._copied)
                shutil.copyfileobj(source, copy)
                self._copied = source.tell()

    def _begin(self) -> None:
        """Each build holds the whole run, so an earlier attempt's would be synced twice."""
        (self.path / self._log).write_bytes(b"")
        with suppress(FileNotFoundError):
            if (earlier := Path(self._note.read_text())) != self.path / self._log:
                earlier.unlink()
        self._note.write_text(str(self.path / self._log))

    def _copy_files(self) -> None:
        for folder, _, names in os.walk(self._built / "files"):
            for source in (Path(folder, name) for name in names):
                copy = self.path / source.relative_to(self._built)
                if source in self._known and self._known[source] in (0, source.stat().st_ino):
                    continue
                is_the_scripts = source not in self._known and os.path.lexists(copy)
                if not is_the_scripts:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, copy)
                    copy.chmod(0o666 & ~owners_umask())
                self._known[source] = 0 if is_the_scripts else source.stat().st_ino

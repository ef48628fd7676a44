"""A snapshot, read where it lies as if it were the only run of a home."""

import contextlib
import os
from pathlib import Path

from ..store import LOCAL, RunDir, Store, User
from ..store.journal import references


class _SnapshotRun(RunDir):
    """A run whose journal is the file itself."""

    @property
    def user(self) -> str:
        return LOCAL.name

    @property
    def journal(self) -> Path:
        return self.path

    def backend(self, name: str) -> Path:
        """A snapshot holds nothing of its exporters, so this place must not exist."""
        return self.path.with_name(f".{os.urandom(16).hex()}")


class SnapshotFile(Store):
    """A store in which every reference finds that run."""

    def __init__(self, path: Path) -> None:
        self._run = _SnapshotRun(path)
        with contextlib.closing(self._run.open()) as journal:
            references.check(journal)

    def find(self, user: User, reference: str) -> RunDir:
        return self._run

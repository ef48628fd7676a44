"""A run's artifacts, under whichever root its experiment has: the server, a folder or a bucket."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ranklog._backends import mlflow_keys as keys

from ...store.blobs import hash_of
from .. import content
from ..interface import RejectedError
from ..owner import is_owners, owners_umask
from .layout import Placed
from .store import TrackingStore

JOURNAL_TAG = "ranklog.journal"
_OVER_HTTP = "mlflow-artifacts", "http", "https"


class Artifacts:
    """Puts files there and reads them back. Any thread may call it."""

    def __init__(self, store: TrackingStore, run: Any) -> None:
        self._store = store
        self._target = store.target
        self._id = run.info.run_id
        self._root = run.info.artifact_uri
        self.objection = _objection(store, self._root)
        """Why this run's files may never go to its root."""
        journals = [*self._target.ancestors, self._target.journal]
        self.journal = journals[0]
        is_first = run.data.tags.get(JOURNAL_TAG, self.journal) in journals
        self.prefix = "" if is_first else f"run-{self.journal[:8]}/"
        """MLFLOW_RUN_ID can lead several runs into one. Each but the first has a folder of its own."""

    def put(self, placed: Placed) -> None:
        """Raises RejectedError for what will never be taken."""
        if self.objection:
            raise RejectedError(self.objection)
        with tempfile.TemporaryDirectory(dir=self._target.directory) as staging:
            staged = Path(staging, posixpath.basename(placed.path))
            if isinstance(placed.content, bytes):
                staged.write_bytes(placed.content)
            elif self._target.blobs.has(placed.content.sha256):
                content.link(self._target, placed.content, staged)
            else:
                raise RejectedError("the run does not hold its content")
            self._put(staged, placed.path)

    def copy(self, source: str, target: str, sha256: str) -> None:
        """Between two paths that end in the same name. If other content is there, this was done before it came."""
        fetched = self.fetch(source)
        if hash_of(fetched) == sha256:
            self._put(fetched, target)
        fetched.unlink()

    def paths(self, folder: str) -> Iterator[str]:
        """Of every file under it."""
        if self.objection:
            return
        with self._store.calling():
            listed = self._store.client.list_artifacts(self._id, self.prefix + folder)
        for each in listed:
            path = each.path.removeprefix(self.prefix)
            yield from self.paths(path) if each.is_dir else [path]

    def fetch(self, path: str) -> Path:
        """The file is there until the next call."""
        folder = self._target.directory / "fetched"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with self._store.calling():
            return Path(self._store.client.download_artifacts(self._id, self.prefix + path, str(folder)))

    def _put(self, file: Path, path: str) -> None:
        """The client takes the name from the file."""
        folder, name = posixpath.split(self.prefix + path)
        with self._store.calling():
            self._store.client.log_artifact(self._id, str(file), folder)
        root = urlsplit(self._root)
        if root.scheme in ("", "file"):  # the client has copied our own file's private mode
            os.chmod(Path(unquote(root.path) if root.scheme else self._root, folder, name), 0o666 & ~owners_umask())


def _objection(store: TrackingStore, root: str) -> str | None:
    """Whoever made the experiment chose its root, and a job chooses its experiment."""
    place = urlsplit(root)
    server = urlsplit(store.uri)
    is_the_server = (place.scheme, place.netloc) in {
        ("mlflow-artifacts", ""),
        ("mlflow-artifacts", server.netloc),
        (server.scheme, server.netloc),
    }
    if is_the_server:
        return None
    if not is_owners(store.target):
        return "a lab's daemon sends files only through the tracking server, and this experiment keeps them elsewhere"
    if place.scheme in _OVER_HTTP and not os.environ.keys().isdisjoint({keys.PASSWORD, keys.TOKEN, keys.PLUGIN}):
        return "this experiment keeps its files on another server, which would get the tracking server's sign-in"
    return None

"""A run's directory, on a disk or in a bucket, and which of the event files in it are this run's."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranklog._backends import carried
from ranklog._backends.tensorboard import is_remote

from .. import content
from ..interface import BusyError, StuckError, Target
from ..owner import act_as_owner, is_owners

_DEFAULT = "tb_logs"
_OURS = re.compile(r"events\.out\.tfevents\.(?P<nanoseconds>\d+)(\.(?P<journal>\w+))?\.ranklog")


def address_of(target: Target) -> str:
    if target.known_url:  # a run that was renamed stays where it is
        return target.known_url
    root = target.destination.url
    if root is None and target.destination.directory and is_owners(target):
        root = os.path.join(target.destination.directory, _DEFAULT)
    if root is None:
        raise StuckError("there is no directory; set RANKLOG_TENSORBOARD_DIR and run `ranklog sync`")
    name = target.id if target.spec.name == target.id else f"{target.spec.name}-{target.id}"
    forbidden = "[/:*?#%]" if is_remote(root) else "/"  # fsspec chains file systems with ::
    return os.path.join(root, _part(target.project, forbidden), _part(name, forbidden))


def file_name(target: Target, nanoseconds: int) -> str:
    """TensorBoard reads a directory's files in the order of their names."""
    return f"events.out.tfevents.{nanoseconds}.{_first_journal(target)}.ranklog"


def own_files(target: Target, directory: Path) -> list[Path]:
    """An id can come back after `ranklog gc`. The earlier run's file is then all that is left of it, and not ours."""
    found = []
    for path in sorted(directory.glob("events.out.tfevents.*")):
        if name := _OURS.fullmatch(path.name):
            is_since_our_start = int(name["nanoseconds"]) >= target.started * 1e9
            if name["journal"] == _first_journal(target) or (name["journal"] is None and is_since_our_start):
                found.append(path)
    return found


class Bucket:
    """A directory that TensorBoard reaches through boto3, fsspec or TensorFlow. Each upload replaces one whole file."""

    def __init__(self, target: Target, address: str) -> None:
        if target.destination.offline:
            raise StuckError(f"the run is offline, so {address} waits for `ranklog sync RUN --to tensorboard`")
        if is_owners(target):
            variables = carried.unpack(target.key or "") or {}
            act_as_owner({name: value for name, value in variables.items() if name.startswith(carried.CLOUDS)})
            _notice_s3_endpoint()
        self._address = address
        self.file = f"{address}/{file_name(target, 0)}"
        self.due_at = 0.0
        """When the next upload of a live run is worth its cost."""

    def make(self) -> None:
        with self._reaching() as files:
            files.makedirs(self._address)

    def upload(self, local: Path) -> None:
        began = time.monotonic()
        try:
            with self._reaching() as files, files.GFile(self.file, "wb") as remote:
                remote.write(local.read_bytes())
        finally:
            self.due_at = time.monotonic() + max(5.0, 5 * (time.monotonic() - began))

    def download(self, local: Path) -> None:
        with self._reaching() as files, files.GFile(self.file, "rb") as remote:
            local.write_bytes(remote.read())

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[Any]:
        from tensorboard.compat import tf  # this imports TensorFlow where there is one

        try:
            yield tf.io.gfile
        except (ImportError, ValueError) as error:
            advice = "install that file system's package in the daemon's Python, or set RANKLOG_TENSORBOARD_DIR anew"
            raise StuckError(
                f"TensorBoard cannot use {self._address}: {error}; {advice}, and run `ranklog sync`"
            ) from None
        except Exception as error:  # each cloud's SDK has errors of its own
            raise BusyError(f"cannot reach {self._address}: {type(error).__name__}: {error}") from None


def _notice_s3_endpoint() -> None:
    """TensorBoard read S3_ENDPOINT as it was imported, before the job's variables were set."""
    from tensorboard.compat.tensorflow_stub.io import gfile

    if gfile.S3_ENABLED:
        gfile.register_filesystem("s3", gfile.S3FileSystem())


def _first_journal(target: Target) -> str:
    """It stays the same when the run moves to another machine."""
    return hashlib.sha256(next(iter(target.ancestors), target.journal).encode()).hexdigest()[:8]


def _part(name: str, forbidden: str) -> str:
    """One directory's name. If it had to change, a hash keeps it apart from others."""
    safe = content.safe_path(re.sub(forbidden, "_", name))
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

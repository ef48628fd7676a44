"""Where state lives. Everything under the home is private to its owner."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from . import env
from .debugging import suppress
from .errors import RanklogError
from .hashing import digest

_LONGEST_SOCKET_PATH = 103  # 107 on Linux, less on BSD
_CLUSTER_FILE_SYSTEMS = "nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "beegfs", "panfs", "wekafs", "afs"
_NETWORK_FILE_SYSTEMS = *_CLUSTER_FILE_SYSTEMS, "9p", "fuse."  # a container's own files may be of these two kinds


class Home:
    """The paths under RANKLOG_HOME."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.spools = path / "spools"
        self.secrets = path / "secrets"
        self.claims = path / "claims"
        self.runs = path / "runs"
        self.control = path / "control"
        self.daemon_lock = self.control / "daemon.lock"
        self.courier_lock = self.control / "courier.lock"

    @classmethod
    def find(cls) -> Home:
        if given := env.text("RANKLOG_HOME"):
            return cls(Path(given).expanduser().resolve())
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        existing = next(p for p in (state, *state.parents) if os.path.exists(p))
        if state.is_absolute() and os.access(existing, os.W_OK) and not on_network(state):
            return cls((state / "ranklog").resolve())
        return cls(_fallback())

    def prepare(self) -> Home:
        _make_top(self.path, "RANKLOG_HOME")
        for directory in (self.spools, self.secrets, self.claims, self.runs, self.control):
            _make_private(directory)
        _make_private(self.socket.parent)
        return self

    def needs_copies(self, *, on_cluster: bool) -> bool:
        """Whether its runs should be published, since the user's other machines would not see them here."""
        if SharedHome.find() is None:
            return False
        is_apart = on_cluster and not self.path.is_relative_to(os.path.realpath(os.path.expanduser("~")))
        return is_apart or self.path == _fallback() or env.text("RANKLOG_SHARED") is not None

    @property
    def socket(self) -> Path:
        path = self.control / "daemon.sock"
        raw = os.fsencode(path)
        if len(raw) <= _LONGEST_SOCKET_PATH and raw.decode(errors="ignore").encode() == raw:
            return path
        name = digest(os.fsencode(self.path)).hex()[:16]
        return Path(f"/tmp/ranklog-{os.geteuid()}/{name}.sock")

    @property
    def address(self) -> str:
        return f"ipc://{os.fsencode(self.socket).decode()}"  # pyzmq encodes it as UTF-8, whatever the locale

    def serves(self, address: str | None) -> bool:
        """Whether that address means this home's own daemon."""
        return address is None or address == self.address


class SharedHome(Home):
    """The directory that a user's machines may have in common. Nothing in it needs a write-ahead log."""

    @classmethod
    def find(cls) -> SharedHome | None:  # type: ignore[override]
        given = env.text("RANKLOG_SHARED") or "~/.ranklog"
        path = os.path.expanduser(given)
        return None if given.lower() == "none" or path.startswith("~") else cls(Path(path).resolve())

    def prepare(self) -> SharedHome:
        _make_top(self.path, "RANKLOG_SHARED")
        for directory in (self.spools, self.claims, self.runs):
            _make_private(directory, "RANKLOG_SHARED")
        return self


def _fallback() -> Path:
    return Path(f"/var/tmp/ranklog-{os.geteuid()}")


def on_network(path: Path, mounts: Path = Path("/proc/mounts")) -> bool:
    """SQLite's write-ahead log and file locks are unsafe on network file systems."""
    return _file_system(path, mounts).startswith(_NETWORK_FILE_SYSTEMS)


def on_cluster_file_system(path: Path) -> bool:
    return _file_system(path, Path("/proc/mounts")).startswith(_CLUSTER_FILE_SYSTEMS)


def _file_system(path: Path, mounts: Path) -> str:
    try:
        table = [line.split() for line in mounts.read_text(errors="replace").splitlines()]
    except OSError:
        return ""
    path = path.resolve()
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in table}
    return next((kinds[p] for p in (path, *path.parents) if p in kinds), "")


def _make_top(directory: Path, variable: str) -> None:
    """It may hold the user's other files, so whoever could read it still can. Ours are private by themselves."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    if not _own_mode(directory, variable) & 0o022:
        return
    is_used = any(directory.iterdir())  # before the mode, since another rank changes that and then fills it
    mode = _own_mode(directory, variable)
    if is_used and mode & stat.S_ISVTX:
        raise RanklogError(f"{directory} is for all users to write to; set {variable} to a folder inside it")
    directory.chmod(mode & ~(stat.S_ISVTX | 0o022))


def _make_private(directory: Path, variable: str = "RANKLOG_HOME") -> None:
    if _own_mode(directory, variable) & 0o077:
        directory.chmod(0o700)


def _own_mode(directory: Path, variable: str) -> int:
    """Makes the directory if it is missing."""
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or not directory.is_dir():
        raise RanklogError(f"{directory} is not a directory of your own; set {variable} to one that is")
    return stat.S_IMODE(status.st_mode)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to fill, readable by its owner only. It takes the place of `path` in one step, or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch(mode=0o600, exist_ok=False)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_private(path: Path, data: bytes, *, durable: bool = False) -> None:
    with drafting(path) as draft, draft.open("r+b") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def try_lock(file: int | IO[Any], kind: int = fcntl.LOCK_EX) -> bool:
    """Take the file's lock unless another process holds it."""
    try:
        fcntl.lockf(file, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def is_locked(path: Path) -> bool:
    """Whether another process holds the file's lock.

    Never call it on a lock of this process: closing any descriptor of a file drops the process's lock.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        os.lockf(descriptor, os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return True
    finally:
        os.close(descriptor)
    return False

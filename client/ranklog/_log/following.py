"""Follows the files that a script has saved, so that a kill leaves their newest copy."""

import os
import threading
import time
from pathlib import Path

from msgspec import Struct

from .._base import suppress
from . import files
from .encoder import Encoder

_LOOK_EVERY = 1.0
_MOST_LOOKS = 10  # at a file that never stands still, such as a log
_BYTES_A_SECOND = 200_000
_MOST_SAVED_UP = 256 * 2**20
_LONGEST_PAUSE = 1200.0  # as W&B's own for a large file


class _FileVersion(Struct, frozen=True):
    """What tells one version of a file from the next."""

    modified_ns: int
    size: int


class _File(Struct):
    path: Path
    is_live: bool = False
    sent: _FileVersion | None = None
    seen: _FileVersion | None = None
    looks: int = 0
    """How often it has been seen to differ from what was sent."""
    allowance: float = _MOST_SAVED_UP
    sent_at: float = 0.0


class SavedFiles:
    """Each version is stored, so a large file that keeps changing is sent less often than a small one."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._files: dict[str, _File] = {}
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._is_following = False

    def add(self, name: str, path: Path, policy: str) -> None:
        """With the policy "now" it is sent at once, with "end" at the end, and with "live" whenever it changes."""
        with self._lock:
            known = self._files.get(name)
            file = known if known and known.path == path else _File(path)
            if policy != "end":
                self._send(name, file)
            if policy != "now":
                self._files[name] = file
            file.is_live |= policy == "live"
            if file.is_live and not self._is_following:
                self._is_following = True
                with suppress(RuntimeError):  # the process is exiting
                    threading.Thread(target=self._follow, name="ranklog-files", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            for name, file in self._files.items():
                self._send(name, file)

    def _follow(self) -> None:
        while not self._closed.wait(_LOOK_EVERY):
            for name, file in list(self._files.items()):
                with self._lock:
                    if file.is_live and not self._closed.is_set() and self._is_due(file):
                        self._send(name, file)

    def _is_due(self, file: _File) -> bool:
        before = file.seen
        file.seen = _mark_of(file.path)
        if file.seen in (None, file.sent):
            return False
        file.looks += 1
        is_written = file.seen == before or file.looks > _MOST_LOOKS
        return is_written and (_allowance(file) >= 0 or time.monotonic() - file.sent_at > _LONGEST_PAUSE)

    def _send(self, name: str, file: _File) -> None:
        """Send the file if it has changed. One that is gone, as an old checkpoint may be, keeps its last copy."""
        if (mark := _mark_of(file.path)) and mark != file.sent:
            file.allowance = max(_allowance(file), 0) - mark.size
            file.sent = mark
            file.looks = 0
            file.sent_at = time.monotonic()
            files.log_files(self._encoder, file.path, name, None)


def _allowance(file: _File) -> float:
    return min(_MOST_SAVED_UP, file.allowance + _BYTES_A_SECOND * (time.monotonic() - file.sent_at))


def _mark_of(path: Path) -> _FileVersion | None:
    with suppress(OSError):
        if not path.is_dir():
            status = os.stat(path)
            return _FileVersion(status.st_mtime_ns, status.st_size)
    return None

"""Takes a file's chunks into a run's blobs, or takes the file over from a spool in the same home."""

import hashlib
import os
import threading
from pathlib import Path

from ranklog._base import RefusedError, suppress
from ranklog._contract.limits import MIB
from ranklog._contract.protocol import Upload
from ranklog._spool.contents import has_room

from .blobs import Blobs, marking
from .journal import sync_to_disk

_HASHED_AT_ONCE = 64 * MIB  # so that no request takes long, whatever lies here already


class _Hashing:
    """One upload's hash so far."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Two adopters may send one spool."""
        self.digest = hashlib.sha256()
        self.size = 0

    def go_on(self, part: Path, whole: int) -> None:
        end = min(whole, self.size + _HASHED_AT_ONCE)
        with part.open("rb") as file:
            file.seek(self.size)
            while chunk := file.read(min(MIB, end - self.size)):
                self.digest.update(chunk)
                self.size += len(chunk)


_hashing: dict[Path, _Hashing] = {}


def receive(blobs: Blobs, upload: Upload, limit: int, spools: Path | None = None) -> int:
    """Take a chunk if it is the next, and return how many bytes are hashed. The whole is durable once answered."""
    if upload.size > limit or upload.offset + len(upload.data) > upload.size:
        raise RefusedError(f"the file is over {min(limit, upload.size)} bytes (RANKLOG_MAX_FILE_BYTES)", "too_large")
    blobs.directory.mkdir(mode=0o700, exist_ok=True)
    part = blobs.directory / f".{upload.sha256}-{upload.writer}"
    hashing = _hashing.setdefault(part, _Hashing())
    with hashing.lock:
        if _is_here(blobs, upload):
            part.unlink(missing_ok=True)
            _hashing.pop(part, None)
            return upload.size
        if not os.path.lexists(part):
            hashing.digest = hashlib.sha256()
            hashing.size = 0
            if not (spools and upload.is_ticket and _take_over(spools, upload, part)):
                part.touch(mode=0o600)
        if upload.data and not part.is_symlink() and part.stat().st_size == upload.offset:
            with part.open("ab") as file:
                file.write(upload.data)
        hashing.go_on(part, upload.size)
        if hashing.size == upload.size:
            _hashing.pop(part, None)
            _finish(blobs, upload, part, hashing.digest.hexdigest())
        return hashing.size


def _is_here(blobs: Blobs, upload: Upload) -> bool:
    """What is logged again is needed again, so it is no cache any more."""
    if upload.is_ticket:
        sha256 = blobs.hash_for(upload.sha256)
        return sha256 is not None and (blobs.has(sha256) or blobs.is_confirmed(sha256))
    with marking:
        if is_here := blobs.has(upload.sha256) and not blobs.is_lent(upload.sha256):
            blobs.keep(upload.sha256)
        return is_here


def _take_over(spools: Path, upload: Upload, part: Path) -> bool:
    """Only the home's owner can put a file there, and only its writer knows its ticket. So no path is ever named."""
    with suppress(OSError, StopIteration):  # then it comes in chunks
        found = next(spools.glob(f"*/blobs/[0-9]*-{upload.sha256}"))
        if not found.is_symlink():
            part.hardlink_to(found)
        elif not has_room(part.parent, upload.size):
            part.symlink_to(found.readlink())
    return os.path.lexists(part)


def _finish(blobs: Blobs, upload: Upload, part: Path, sha256: str) -> None:
    if not (upload.is_ticket or sha256 == upload.sha256):
        part.unlink()
        raise RefusedError("the file does not match its hash")
    if not part.is_symlink():
        sync_to_disk(part)
    with marking:
        blobs.keep(sha256)
        if upload.is_ticket:
            blobs.note_ticket(upload.sha256, sha256)
        if blobs.has(sha256) and not blobs.is_lent(sha256):
            part.unlink()
        else:
            part.replace(blobs.path(sha256))
    sync_to_disk(blobs.directory)

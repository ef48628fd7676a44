"""The content of one run's media and files, stored by hash."""

import fcntl
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

from ranklog._base import RefusedError
from ranklog._contract.protocol import Upload

from .journal import DamageError, sync_to_disk

_hashing: dict[Path, tuple[int, Any]] = {}
"""Each upload's hash so far, so that the last chunk of a large file need not read it all again."""


class Blobs:
    """A directory of files, each named by its SHA-256."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def path(self, sha256: str) -> Path:
        return self.directory / sha256

    def checked(self, sha256: str) -> Path:
        """The path to read the content from. It raises DamageError if the content does not match its hash."""
        path = self.path(sha256)
        status = path.stat()
        if _hash_of(path, (status.st_ino, status.st_size, status.st_mtime_ns)) != sha256:
            raise DamageError(f"{path} is damaged: it does not match its hash")
        return path

    def has(self, sha256: str) -> bool:
        return self.path(sha256).exists()

    def all(self) -> list[Path]:
        return sorted(self.directory.glob("[0-9a-f]*"))

    def receive(self, upload: Upload, limit: int) -> int:
        """Take a chunk if it is the next, and return how many bytes are here. The whole is durable once answered."""
        if upload.size > limit or upload.offset + len(upload.data) > upload.size:
            raise RefusedError(
                f"the file is over {min(limit, upload.size)} bytes (RANKLOG_MAX_FILE_BYTES)", "too_large"
            )
        self.directory.mkdir(mode=0o700, exist_ok=True)
        part = self.directory / f".{upload.sha256}-{upload.writer}"
        with part.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # two adopters may send one spool
            if self.has(upload.sha256):
                part.unlink(missing_ok=True)
                return upload.size
            held = file.seek(0, os.SEEK_END)
            if held == upload.offset:
                held += file.write(upload.data)
                file.flush()
            hashed, digest = _hashing.pop(part, (0, hashlib.sha256()))
            file.seek(hashed)
            while chunk := file.read(2**20):
                digest.update(chunk)
            if held < upload.size:
                _hashing[part] = held, digest
                return held
            if digest.hexdigest() != upload.sha256:
                part.unlink(missing_ok=True)
                raise RefusedError("the file does not match its hash")
            os.fsync(file.fileno())
            part.replace(self.path(upload.sha256))
        sync_to_disk(self.directory)
        return held


@functools.lru_cache(maxsize=256)
def _hash_of(path: Path, stamp: tuple[int, ...]) -> str:
    """`stamp` tells a changed file from the one that was hashed. A page asks for the same media again and again."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()

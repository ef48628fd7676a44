"""The content of one run's media and files, stored by hash.

SHA256            the content, or a link to the user's own file if that is only lent
tickets/TICKET    the hash of a large file whose record is still to be listed; then it moves to used/
confirmed/SHA256  the backends hold this content, so it is only a cache here, and may be gone
md5/SHA256        what W&B knows the content by
"""

import base64
import functools
import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ranklog._base import drafting, suppress, write_private
from ranklog._contract.records import LARGE_FILE

from .journal import DamageError, sync_to_disk

marking = threading.RLock()
"""Held to change what is confirmed or to evict it, so that content which is logged again is never taken away."""

_A_HASH = "[0-9a-f]" * 64


class Blobs:
    """A directory of files, each named by its SHA-256."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def path(self, sha256: str) -> Path:
        return self.directory / sha256

    def checked(self, sha256: str) -> Path:
        """The path to read the content from. It raises DamageError if the content does not match its hash."""
        path = self.path(sha256)
        if hash_of(path) == sha256:
            return path
        if path.is_symlink():
            raise DamageError(f"{path.readlink()} has changed since it was logged, and there was no room for a copy")
        raise DamageError(f"{path} is damaged: it does not match its hash")

    def has(self, sha256: str) -> bool:
        return self.path(sha256).exists()

    def is_lent(self, sha256: str) -> bool:
        return self.path(sha256).is_symlink()

    def all(self) -> list[Path]:
        """The run's own copies."""
        return [path for path in sorted(self.directory.glob(_A_HASH)) if not path.is_symlink()]

    def readable(self) -> Iterator[Path]:
        """Its copies, and the lent files that are still as they were."""
        yield from filter(Path.exists, self.all())
        for path in filter(Path.is_symlink, self.directory.glob(_A_HASH)):
            with suppress(FileNotFoundError, DamageError):
                yield self.checked(path.name)

    def changed_at(self) -> int:
        with suppress(FileNotFoundError):
            return self.directory.stat().st_mtime_ns
        return 0

    def md5(self, sha256: str) -> str:
        """In base64. A large file's is kept, so that a run can be verified once the content is gone."""
        with suppress(FileNotFoundError):
            return (self.directory / "md5" / sha256).read_text()
        text = base64.b64encode(_digest_of(self.path(sha256), "md5")).decode()
        if self.path(sha256).stat().st_size >= LARGE_FILE:
            write_private(self._folder("md5") / sha256, text.encode(), durable=True)
        return text

    # Tickets.

    def note_ticket(self, ticket: str, sha256: str) -> None:
        write_private(self._folder("tickets") / ticket, sha256.encode(), durable=True)

    def hash_for(self, ticket: str) -> str | None:
        for folder in ("tickets", "used"):
            with suppress(FileNotFoundError):
                return (self.directory / folder / ticket).read_text()
        return None

    def use_ticket(self, ticket: str) -> None:
        path = self.directory / "tickets" / ticket
        if path.exists():
            path.replace(self._folder("used") / ticket)

    def awaited(self) -> set[str]:
        """The content whose record is still to be listed."""
        return {path.read_text() for path in (self.directory / "tickets").glob(_A_HASH)}

    # The cache.

    def confirmed(self) -> set[str]:
        return {path.name for path in (self.directory / "confirmed").glob(_A_HASH)}

    def may_lack_copies(self) -> bool:
        """Only large content is evicted or lent, and all that is lent has had a ticket."""
        return any((self.directory / folder).exists() for folder in ("confirmed", "used"))

    def is_confirmed(self, sha256: str) -> bool:
        return (self.directory / "confirmed" / sha256).exists()

    def confirm(self, sha256: str) -> None:
        """The mark's time is the order of eviction, and the kernel's own would be the same for several."""
        mark = self._folder("confirmed") / sha256
        mark.touch(mode=0o600)
        os.utime(mark, ns=(time.time_ns(), time.time_ns()))

    def keep(self, sha256: str) -> None:
        (self.directory / "confirmed" / sha256).unlink(missing_ok=True)

    def evict(self, sha256: str) -> None:
        with marking:
            if self.is_confirmed(sha256):
                self.path(sha256).unlink(missing_ok=True)

    def restore(self, sha256: str, chunks: Iterable[bytes]) -> None:
        """Put evicted content back for good. The caller checks its hash."""
        with drafting(self.path(sha256)) as draft:
            with draft.open("wb") as file:
                file.writelines(chunks)
            sync_to_disk(draft)
            self.keep(sha256)

    def _folder(self, name: str) -> Path:
        self.directory.mkdir(mode=0o700, exist_ok=True)
        folder = self.directory / name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder


def hash_of(path: Path) -> str:
    status = path.stat()
    return _hash_of(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=256)
def _hash_of(path: Path, stamp: tuple[int, ...]) -> str:
    """`stamp` tells a changed file from the one that was hashed. A page asks for the same media again and again."""
    return _digest_of(path, "sha256").hex()


def _digest_of(path: Path, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.digest()

"""Rescues the old content of a plain file before an upload writes over it at the backend, if there is no copy here.

A name's first content may have been evicted from the cache. Any content may have been *lent*: with no room for a
copy, it was uploaded straight from the user's file.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ranklog._base import suppress, until
from ranklog._contract.records import Blob
from ranklog._spool.contents import has_room

from ..backends import content
from ..backends.interface import BackendError, Connection
from ..model import saves
from ..store import Blobs, RunDir, file_cache
from ..store.journal import StoredFiles
from ..store.progress import Progress

_FOR_THE_WORKER = 10.0
_NO_DOWNLOADS = "there was no room for a copy, and the backend did not let it be downloaded"


class OtherContentError(Exception):
    """The backend no longer has the content that was asked for."""


@dataclass(frozen=True, kw_only=True)
class _Version:
    """One content of a plain file. The first has the number 0."""

    number: int
    save: StoredFiles

    @property
    def blob(self) -> Blob:
        return self.save.record.files[0]


def is_large(item: StoredFiles) -> bool:
    """Only large content is ever evicted."""
    return any(blob.is_large for blob in item.record.files)


def try_a_download(arrived: Sequence[StoredFiles], connection: Connection, progress: Progress) -> None:
    """Learn whether this key may download, by asking for the start of a file. Until then no plain file is evicted."""
    if progress.gives_files_back:
        return
    left_out = progress.ledger.files
    plain = [item for item in arrived if item.record.type is None and item.number not in left_out]
    large = list(filter(is_large, plain))
    if large:
        with suppress(BackendError):  # then the files only stay on the disk
            progress.gives_files_back = any(connection.fetch(large[-1]))


def before_upload(item: StoredFiles, run: RunDir, connection: Connection, progress: Progress) -> None:
    """Rescue the version that this upload would write over, unless a copy is here or at another backend."""
    blobs = run.blobs
    if item.record.type is not None or not blobs.may_lack_copies():
        return
    replaced = _replaced_by(item, connection.target.saves(item.record.name), left_out=progress.ledger.files)
    if replaced is None or file_cache.is_kept_as_a_version(run, replaced.save.number):
        return
    sha256 = replaced.blob.sha256
    until(lambda: not _may_yet_be_evicted(blobs, sha256), _FOR_THE_WORKER)
    # If the worker has stalled, the copy is still marked as confirmed, and any other run may evict it.
    if not blobs.is_confirmed(sha256) and blobs.has(sha256) and not blobs.is_lent(sha256):
        return
    try:
        with suppress(OtherContentError):  # somebody has deleted it there, or an earlier try of this upload arrived
            _rescue(replaced, connection)
    except BackendError:
        if progress.gives_files_back:
            raise
        # No download has ever worked, so to try again might hold up the newer content for ever.
        connection.leave_out("an earlier version of a file", _NO_DOWNLOADS, detail=item.record.name)


def _rescue(version: _Version, connection: Connection) -> None:
    """Fetch it back. With no room for it, give it another name at the backend."""
    blobs = connection.target.blobs
    blob = version.blob
    chunks = checked_as_they_pass(connection.fetch(version.save), blob)
    if has_room(blobs.directory, blob.size):
        blobs.restore(blob.sha256, chunks)
    else:
        name = f"{saves.EARLIER_FILES}/v{version.number}/{content.file_name(version.save)}"
        connection.stream_file(name, blob.size, chunks)


def checked_as_they_pass(chunks: Iterable[bytes], blob: Blob) -> Iterator[bytes]:
    """The chunk that completes the size goes only if the hash matches, so other content never arrives whole."""
    digest = hashlib.sha256()
    left = blob.size
    for chunk in chunks:
        digest.update(chunk)
        left -= len(chunk)
        if left <= 0 and digest.hexdigest() != blob.sha256:
            raise OtherContentError
        yield chunk
    if left:
        raise OtherContentError


def _replaced_by(item: StoredFiles, named: Sequence[StoredFiles], *, left_out: set[int]) -> _Version | None:
    """The version that the backend has under this file's name, if that is other content."""
    earlier = [save for save in named if save.number < item.number and _is_same_file(save, item)]
    for number, same_content in reversed(list(enumerate(saves.by_version(earlier)))):
        sent = [save for save in same_content if save.number not in left_out]
        if sent:
            is_unchanged = sent[-1].record.files[0].sha256 == item.record.files[0].sha256
            return None if is_unchanged else _Version(number=number, save=sent[-1])
    return None


def _is_same_file(save: StoredFiles, item: StoredFiles) -> bool:
    return save.record.type is None and content.file_name(save) == content.file_name(item)


def _may_yet_be_evicted(blobs: Blobs, sha256: str) -> bool:
    """The run's worker exempts it from eviction as soon as it sees the later save."""
    return blobs.is_confirmed(sha256) and blobs.has(sha256)

"""Saves a plain file that has left the cache, before a later save writes over it at the backend.

A name's first content may be evicted, since most checkpoints have a name each. Once a second has come, none is.
Nor is any until the backend has shown that it lets this key download.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from ranklog._base import suppress, until
from ranklog._contract.records import Blob
from ranklog._spool.contents import has_room

from ..backends import content
from ..backends.interface import BackendError, Connection
from ..model.saves import EARLIER_FILES
from ..store import Blobs
from ..store.journal import StoredFiles
from ..store.progress import Progress

_FOR_THE_WORKER = 10.0


class OtherContentError(Exception):
    """The backend no longer has the content that was asked for."""


def is_large(item: StoredFiles) -> bool:
    """Only large content is ever evicted."""
    return any(blob.is_large for blob in item.record.files)


def try_a_download(arrived: Sequence[StoredFiles], connection: Connection, progress: Progress) -> None:
    """Ask for the start of the newest large plain file among these, unless that has worked before."""
    if progress.gives_files_back:
        return
    left_out = progress.ledger.files
    plain = [item for item in arrived if item.record.type is None and item.number not in left_out]
    large = list(filter(is_large, plain))
    if large:
        with suppress(BackendError):  # then the files only stay on the disk
            progress.gives_files_back = any(connection.fetch(large[-1]))


def before_upload(item: StoredFiles, connection: Connection) -> None:
    """Fetch back what this upload would write over. With no room for it, give it another name at the backend."""
    blobs = connection.target.blobs
    first_save = _first_save_under(item, connection) if blobs.confirmed() else None
    if first_save is None:
        return
    first = first_save.record.files[0]
    until(lambda: not _may_yet_be_evicted(blobs, first), _FOR_THE_WORKER)
    if blobs.has(first.sha256):
        return
    with suppress(OtherContentError):  # somebody has deleted it there, or an earlier try of this upload has arrived
        chunks = checked_as_they_pass(connection.fetch(first_save), first)
        if has_room(blobs.directory, first.size):
            blobs.restore(first.sha256, chunks)
        else:
            connection.stream_file(f"{EARLIER_FILES}/v0/{content.file_name(first_save)}", first.size, chunks)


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


def _first_save_under(item: StoredFiles, connection: Connection) -> StoredFiles | None:
    """Only if this is a plain file, and brings its name's second content."""
    if item.record.type is not None:
        return None
    earlier = [save for save in connection.target.saves(item.record.name) if _is_earlier_file(save, item)]
    hashes = {blob.sha256 for save in earlier for blob in save.record.files}
    is_second = len(hashes) == 1 and item.record.files[0].sha256 not in hashes
    return earlier[0] if is_second else None


def _is_earlier_file(save: StoredFiles, item: StoredFiles) -> bool:
    return save.record.type is None and save.number < item.number


def _may_yet_be_evicted(blobs: Blobs, blob: Blob) -> bool:
    """The run's worker takes it out of the cache as soon as it sees the later save."""
    return blobs.is_confirmed(blob.sha256) and blobs.has(blob.sha256)

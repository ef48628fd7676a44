"""Fetches a plain file that has left the cache back from a backend, before a later save writes over it there.

A name's first content may be evicted, since most checkpoints have a name each. Once a second has come, none is.
Nor is any until the backend has shown that it lets this key download.
"""

from collections.abc import Sequence

from ranklog._base import suppress, until
from ranklog._contract.records import Blob
from ranklog._spool.contents import has_room

from ..backends.interface import BackendError, Connection
from ..store import Blobs
from ..store.journal import StoredFiles
from ..store.progress import Progress

_FOR_THE_WORKER = 10.0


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
    """With no room to fetch the first content back, the upload still goes: the newer checkpoint matters more."""
    blobs = connection.target.blobs
    if item.record.type is not None or not blobs.confirmed():
        return
    earlier = [save for save in connection.target.saves(item.record.name) if _is_earlier_file(save, item)]
    hashes = {blob.sha256 for save in earlier for blob in save.record.files}
    if len(hashes) == 1 and item.record.files[0].sha256 not in hashes:
        first = earlier[0].record.files[0]
        until(lambda: not _may_yet_be_evicted(blobs, first), _FOR_THE_WORKER)
        if not blobs.has(first.sha256) and has_room(blobs.directory, first.size):
            blobs.restore(first.sha256, connection.fetch(earlier[0]))


def _is_earlier_file(save: StoredFiles, item: StoredFiles) -> bool:
    return save.record.type is None and save.number < item.number


def _may_yet_be_evicted(blobs: Blobs, blob: Blob) -> bool:
    """The run's worker takes it out of the cache as soon as it sees the later save."""
    return blobs.is_confirmed(blob.sha256) and blobs.has(blob.sha256)

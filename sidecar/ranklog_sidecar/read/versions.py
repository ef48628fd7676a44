"""A run's files and artifacts as readers see them: each with its version, step and hash."""

import hashlib

import msgspec

from ranklog._contract.records import Blob
from ranklog._contract.views import FileView

from ..model.roster import Roster
from ..store.journal import Journal, StoredFiles


def of_files(journal: Journal, roster: Roster) -> list[FileView]:
    views = []
    newest: dict[tuple[str, bool, int | None], tuple[int, list[Blob]]] = {}
    items = journal.files_after(0)
    offsets = {msgspec.msgpack.decode(each.value) for each in journal.settings("offset")} if items else set()
    for item in items:
        record = item.record
        name = record.name, record.type is None, item.rank if item.contested else None
        version, content = newest.get(name, (-1, []))
        version += content != record.files
        newest[name] = version, record.files
        size, step = sum(blob.size for blob in record.files), _step(journal, roster, item, offsets)
        facts = version, record.aliases, step, _sha256(record.files), record.metadata
        views.append(FileView(record.name, record.type, item.rank, size, *facts))
    return views


def _step(journal: Journal, roster: Roster, item: StoredFiles, offsets: set[int]) -> int | None:
    """A resumed run moves counted steps on by an offset, and the file may have noted its step before the move."""
    step = item.record.step
    if step is None or not any(offsets):
        return step
    writers = [number for number, writer in roster.writers.items() if writer.hello.rank == item.rank]
    found = journal.points_at({step + offset for offset in (0, *offsets)}, writers)
    before = [(point.time, at) for at, points in found for point in points if point.time <= item.record.time]
    return max(before)[1] if before else step


def _sha256(files: list[Blob]) -> str:
    if len(files) == 1:
        return files[0].sha256
    listing = "".join(f"{blob.sha256}  {blob.name}\n" for blob in sorted(files, key=lambda blob: blob.name))
    return hashlib.sha256(listing.encode()).hexdigest()

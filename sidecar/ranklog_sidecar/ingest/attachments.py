"""Holds media and files back until their content has arrived, so that nothing downstream waits for an upload."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import structs

from ranklog._contract.records import Attachments, Files, RowValue

from ..model.reduce import Point
from ..model.writer import Writer
from ..store import Blobs
from ..store.journal import Journal, RunState, StoredFiles

_LOOK_AHEAD = 16  # content arrives in order, so what lies further back cannot be complete yet


class PendingFiles:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, blobs: Blobs) -> None:
        self._journal = journal
        self._state = state
        self._blobs = blobs
        self._records: defaultdict[int, list[Attachments | Files]] = defaultdict(list)
        for writer, record in journal.waiting():
            self._records[writer].append(record)

    def add(self, writer: Writer, record: Attachments | Files) -> None:
        if isinstance(record, Files):
            record.step = writer.step
        self._journal.add_waiting(writer.number, record)
        self._records[writer.number].append(record)

    def steps(self, writers: Mapping[int, Writer]) -> list[int]:
        """Those of the media that live writers have yet to upload."""
        live = (records for number, records in self._records.items() if writers[number].ending is None)
        return [record.step for records in live for record in records if isinstance(record, Attachments)]

    def release(self, writer: Writer) -> list[Point]:
        """Put complete files into the journal's list, and return complete media as points."""
        points, rank = [], writer.hello.rank
        waiting: list[Attachments | Files] = []
        records = self._records.pop(writer.number, [])
        for index, record in enumerate(records):
            if not all(self._blobs.has(blob.sha256) for blob in record.files):
                if writer.status.ending is None and len(waiting) >= _LOOK_AHEAD:
                    waiting += records[index:]
                    break
                waiting.append(record)
                continue
            self._journal.delete_waiting(writer.number, record.serial)
            if isinstance(record, Files):
                self._list(record, rank)
            else:
                data: dict[str, RowValue] = {
                    key: [structs.replace(item, rank=rank) for item in items] for key, items in record.data.items()
                }
                place = record.step, writer.number, record.serial, record.time
                points.append(Point(*place, 1.0, data, tuple(data), counted=record.counted, axes=record.axes))
        if waiting:
            self._records[writer.number] = waiting
        return points

    def _list(self, record: Files, rank: int) -> None:
        """Every rank may log the same file: equal content counts once, and other content is kept apart."""
        earlier = self._journal.files_named(record.name)
        if _is_repeat(record, rank, earlier):
            return
        self._state.files += 1
        contested = record.type is None and bool(earlier) and rank != earlier[0].rank
        self._journal.add_file(StoredFiles(self._state.files, rank, contested, record))


def _is_repeat(record: Files, rank: int, earlier: list[StoredFiles]) -> bool:
    equal = [item for item in earlier if (item.record.files, item.record.type) == (record.files, record.type)]
    if record.type is None:
        return any(item in equal for item in {item.rank: item for item in earlier}.values())
    for item in (item for item in equal if set(record.aliases) <= set(item.record.aliases)):
        if item.rank == rank:
            if item is earlier[-1] and record.metadata in ({}, item.record.metadata):
                return True
        elif item is earlier[-1] or item.record.step == record.step:  # this rank may be several versions behind
            return True
    return False

"""Holds media and files back until their content has arrived, so that nothing downstream waits for an upload."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import structs

from ranklog._contract.records import Attachments, Blob, Files, RowValue

from ..model import saves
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
        self._last_save: dict[int, float] = {}
        """The time of each writer's last file."""
        self._lost: set[tuple[int, int]] = set()
        """The writer and serial number of each record whose content is not in its spool."""
        for writer, record in journal.waiting():
            self._records[writer].append(record)

    def add(self, writer: Writer, record: Attachments | Files) -> None:
        if isinstance(record, Files):
            if record.step is None or record.original is None:  # an intercepted script says it, as its rows may wait
                record.step = writer.step
            # Saves are ordered by their times, and a clock may be set back.
            record.time = self._last_save[writer.number] = max(record.time, self._last_save.get(writer.number, 0.0))
        self._journal.add_waiting(writer.number, record)
        self._records[writer.number].append(record)

    def steps(self, writers: Mapping[int, Writer]) -> list[int]:
        """Those of the media that live writers have yet to upload."""
        return [
            record.step
            for number, records in self._records.items()
            if writers[number].ending is None
            for record in records
            if isinstance(record, Attachments) and (number, record.serial) not in self._lost
        ]

    def release(self, writer: Writer, *, sent_all: bool = False) -> list[Point]:
        """Put complete files into the journal's list, and return complete media as points.

        A file waits for the writer's earlier ones, unless it has `sent_all` the content that it ever will for them.
        """
        points: list[Point] = []
        waiting: list[Attachments | Files] = []
        incomplete = 0
        is_file_due = False
        for record in self._records.pop(writer.number, []):
            if incomplete >= _LOOK_AHEAD or (is_file_due and isinstance(record, Files)):
                waiting.append(record)
            elif all(map(self._has_arrived, record.content)):
                self._journal.delete_waiting(writer.number, record.serial)
                if isinstance(record, Files):
                    files = list(map(self._with_its_hash, record.files))
                    self._list(structs.replace(record, files=files), writer.hello.rank)
                else:
                    points.append(_point_of(record, writer))
            else:
                waiting.append(record)
                if sent_all:
                    self._lost.add((writer.number, record.serial))
                elif (writer.number, record.serial) not in self._lost:
                    incomplete += 1
                    is_file_due |= isinstance(record, Files)
        if waiting:
            self._records[writer.number] = waiting
        return points

    def _has_arrived(self, blob: Blob) -> bool:
        if not blob.is_large or (sha256 := self._blobs.hash_for(blob.sha256)) is None:
            return self._blobs.has(blob.sha256)
        # Its writer has not hashed it, so only the size tells a copy that a power cut has left short.
        return self._blobs.has(sha256) and self._blobs.path(sha256).stat().st_size == blob.size

    def _with_its_hash(self, blob: Blob) -> Blob:
        if not blob.is_large or (sha256 := self._blobs.hash_for(blob.sha256)) is None:
            return blob
        self._blobs.use_ticket(blob.sha256)
        return structs.replace(blob, sha256=sha256)

    def _list(self, record: Files, rank: int) -> None:
        """Every rank may log the same file: equal content counts once, and a higher rank's other file is kept apart."""
        is_plain = record.type is None
        named = saves.in_call_order(self._journal.files_named(record.name))
        earlier = [save for save in named if (save.record.type is None) == is_plain]
        holder = min((save.rank for save in earlier if not save.contested), default=rank)
        new = StoredFiles(0, rank, is_plain and rank > holder, record)
        takes_the_name = is_plain and rank < holder
        if repeated := saves.repeated_by(new, earlier):
            if takes_the_name:
                self._journal.add_file(repeated._replace(rank=rank))
            return
        if takes_the_name:
            for displaced in (save for save in earlier if not save.contested):
                self._append(displaced._replace(contested=True))
            earlier = []
        for save in (new, *saves.overtaken_by(new, earlier)):
            self._append(save)

    def _append(self, save: StoredFiles) -> None:
        self._state.counts.files += 1
        self._journal.add_file(save._replace(number=self._state.counts.files))


def _point_of(record: Attachments, writer: Writer) -> Point:
    data: dict[str, RowValue] = {
        key: [structs.replace(item, rank=writer.hello.rank) for item in items] for key, items in record.data.items()
    }
    return Point(
        step=record.step,
        writer=writer.number,
        serial=record.serial,
        time=record.time,
        weight=1.0,
        data=data,
        keys=tuple(data),
        counted=record.counted,
        axes=record.axes,
    )

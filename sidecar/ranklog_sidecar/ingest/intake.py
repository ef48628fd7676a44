"""Reads a batch's bytes as records, and holds them to the daemon's limits. Clients are not trusted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ranklog._base import UnloggableError
from ranklog._contract import checks, records
from ranklog._contract.limits import Limits
from ranklog._contract.protocol import UNDECODABLE, Batch, Status
from ranklog._contract.records import (
    Attachments,
    Console,
    Define,
    Files,
    Labels,
    Part,
    Parts,
    System,
    UserAlert,
    Values,
)
from ranklog._spool.reading import SEGMENT_SPAN

from ..model.containers import has_more_containers
from ..model.reduce import Point
from ..model.roster import Setting
from ..model.writer import Writer
from ..store.journal import Journal, Note
from .attachments import PendingFiles
from .cells import Cells

if TYPE_CHECKING:
    from ..model.columns.block import Block

_LEAST_FOR_A_BLOCK = 12
_FILES = msgspec.msgpack.encode(Files.__struct_config__.tag)  # it follows the byte that opens the record
_UINT64 = 0xCF  # MessagePack's mark, without which there can be no such integer


class Intake:
    """Gathers what the batches of one commit bring."""

    def __init__(
        self,
        journal: Journal,
        cells: Cells,
        waiting: PendingFiles,
        limits: Limits,
        place: Callable[[Writer, records.Stepped], bool] | None,
    ) -> None:
        """`place` gives a record its step in a run of whole rows, or keeps it back and returns False."""
        self.points: list[Point] = []
        self.blocks: list[tuple[Block, bool]] = []
        """Each with whether its steps were counted."""
        self.notes: list[Note] = []
        """Not numbered yet."""
        self.kinds: set[str] = set()
        """The kinds of settings that changed."""
        self.labels: list[tuple[Writer, Labels]] = []
        self.alerts: list[tuple[Writer, UserAlert]] = []
        self._place = place
        self._journal = journal
        self._cells = cells
        self._waiting = waiting
        self._limits = limits
        self._keys: tuple[str, ...] = ()
        self._stepped: dict[int, int] = {}
        """Each writer's last serial number in a block. Blocks are taken before the records between theirs."""
        self._sizes: dict[tuple[str, int], tuple[dict[str, int], int]] = {}

    def take(self, writer: Writer, batch: Batch) -> bool:
        """Take the batch if it continues the writer's stream. Return whether all of it was taken."""
        writer.position = max(writer.position, batch.floor)
        if batch.start != writer.position:
            return False
        scan = records.scan(batch.data, records.salt_of(batch.writer), sealed=batch.sealed)
        _count(writer, "corrupt", scan.corrupt)
        if writer.records is not None:
            writer.records += len(scan.payloads)
        payloads = scan.payloads
        if len(payloads) >= _LEAST_FOR_A_BLOCK and not self._place:
            payloads = self._take_blocks(writer, payloads)
        for payload in payloads:
            if len(payload) > checks.MOST_CONTAINERS and has_more_containers(payload, checks.MOST_CONTAINERS):
                _count(writer, "too_large", 1)
                continue
            try:
                record = records.decode(payload)
            except UNDECODABLE:
                _count(writer, "malformed", 1)
                continue
            if record.serial >= writer.serials:
                writer.serials, writer.last_time = record.serial + 1, record.time
            if self._place and isinstance(record, records.Stepped):
                is_plain = isinstance(record, Values)
                record.data = (
                    self._admitted(writer, record.data, payload) if is_plain else self._filter(writer, record.data)
                )
                if record.data and self._place(writer, record):
                    self.take_placed(writer, record)
            elif isinstance(record, Values):
                self._take_values(writer, record, payload)
            elif isinstance(record, Parts):
                self._take_parts(writer, record)
            elif isinstance(record, Attachments | Files):
                self._take_attachments(writer, record)
            elif isinstance(record, Console | System):
                self._take_note(writer, record, len(payload))
            elif isinstance(record, Labels):
                self.labels.append((writer, record))
            elif isinstance(record, UserAlert):
                self.alerts.append((writer, record))
            else:
                self._take_settings(writer, record)
        self.points += self._waiting.release(writer, sent_all=batch.uploaded or batch.status.ending is not None)
        writer.position = (
            (batch.start // SEGMENT_SPAN + 1) * SEGMENT_SPAN if batch.sealed else batch.start + scan.consumed
        )
        return scan.consumed == len(batch.data)

    def take_placed(self, writer: Writer, record: records.Stepped) -> None:
        if isinstance(record, Attachments):
            self._waiting.add(writer, record)
        else:
            writer.step = record.step
            place = record.step, writer.number, record.serial, record.time
            weight = record.weight if isinstance(record, Values) else 1.0
            self.points.append(Point(*place, weight, record.data, tuple(record.data), axes=record.axes))

    def _take_blocks(self, writer: Writer, payloads: list[bytes]) -> list[bytes]:
        """Return the records that are left. If any key is refused, all go one by one, so that each loss is counted."""
        from ..model.columns.parsing import parse

        parsed, rest = parse(writer.number, payloads, _LEAST_FOR_A_BLOCK)
        # A file takes the step that was logged just before it, so it needs the records in their order.
        if any(payload[1:2] == _FILES for payload in rest) or not all(self._admits(block.keys) for block, _ in parsed):
            return payloads
        for block, counted in parsed:
            self.blocks.append((block, counted))
            step, serial, time = block.matrix[:3, block.matrix[1].argmax()].tolist()
            if serial >= writer.serials:
                writer.serials, writer.last_time = int(serial) + 1, time
            if serial > self._stepped.get(writer.number, -1):
                writer.step, self._stepped[writer.number] = int(step), int(serial)
        return rest

    def _admits(self, keys: tuple[str, ...]) -> bool:
        if keys == self._keys:
            return True
        new = [key for key in keys if key not in self._cells.series]
        if len(keys) > self._limits.keys_per_call or len(self._cells.series) + len(new) > self._limits.keys_per_run:
            return False
        try:
            for key in new:
                checks.check_key(key, self._limits)
        except UnloggableError:
            return False
        for key in new:
            self._cells.ensure_series(key)
        self._keys = keys
        return True

    def _take_values(self, writer: Writer, record: Values, payload: bytes) -> None:
        size = len(payload)
        if data := self._admitted(writer, record.data, payload):
            if record.serial > self._stepped.get(writer.number, -1):
                writer.step = record.step
            point = Point(record.step, writer.number, record.serial, record.time, record.weight, data, self._keys, size)
            point.counted, point.axes = record.counted, record.axes
            self.points.append(point)

    def _admitted(self, writer: Writer, data: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """As `_filter`, for numbers and strings. Those of a short record under known keys need no check."""
        if len(payload) > self._limits.string_bytes or (_UINT64 in payload and _has_huge_integer(data)):
            data = self._filter(writer, data)
        if (keys := tuple(data)) != self._keys:  # else they have just passed
            if len(keys) > self._limits.keys_per_call or not data.keys() <= self._cells.series.keys():
                data = self._filter(writer, data)
            self._keys = tuple(data)
        return data

    def _take_parts(self, writer: Writer, record: Parts) -> None:
        if data := self._filter(writer, record.data):
            if record.serial > self._stepped.get(writer.number, -1):
                writer.step = record.step
            place = record.step, writer.number, record.serial, record.time
            self.points.append(Point(*place, 1.0, data, tuple(data), counted=record.counted, axes=record.axes))

    def _take_attachments(self, writer: Writer, record: Attachments | Files) -> None:
        if isinstance(record, Attachments):
            record.data = self._filter(writer, record.data)
            if record.data:
                self._waiting.add(writer, record)
            return
        try:
            checks.check_key(record.name, self._limits)
            record.metadata = checks.checked_setting(record.metadata, self._limits)
            self._check_files(record.files)
        except UnloggableError as error:
            _count(writer, error.reason, 1)
        else:
            self._waiting.add(writer, record)

    def _check_files(self, files: Sequence[records.Blob]) -> None:
        if any(blob.size > self._limits.file_bytes for blob in files):
            raise UnloggableError("too large", "too_large")
        if not files:
            raise UnloggableError("it names no file", "malformed")

    def _checked(self, value: Any) -> Any:
        if isinstance(value, Part):
            return value
        if not isinstance(value, list):
            return checks.checked_value(value, self._limits)
        if not value:
            raise UnloggableError("it holds no media", "malformed")
        for item in value:
            if item.kind in ("text", "histogram"):
                checks.checked_value(item.text, self._limits)
            else:
                self._check_files(item.files)
        return value

    def _take_note(self, writer: Writer, record: Console | System, size: int) -> None:
        if isinstance(record, Console):
            writer.console_bytes += size
        if size > self._limits.string_bytes or (
            isinstance(record, Console) and writer.console_bytes > self._limits.console_bytes
        ):
            _count(writer, "console_lines", 1)
        else:
            self.notes.append(Note(0, writer.hello.rank, writer.hello.host, record))

    def _filter(self, writer: Writer, data: dict[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in data.items():
            try:
                known = key in self._cells.series
                full = not known and len(self._cells.series) >= self._limits.keys_per_run
                if full or len(kept) >= self._limits.keys_per_call:
                    raise UnloggableError("too many keys", "too_many_keys")
                checks.check_key(key, self._limits)
                kept[key] = self._checked(value)
            except UnloggableError as error:
                _count(writer, error.reason, 1)
            else:
                if not known:
                    self._cells.ensure_series(key)
        return kept

    def _take_settings(self, writer: Writer, record: records.Keyed | Define) -> None:
        kind = type(record).__name__.lower()
        if isinstance(record, Define):
            rules = {field: getattr(record, field) for field in ("reduce", "per_rank", "summary", "step_metric")}
            rules["summary"] = record.summaries or record.summary
            rules = {"default_reduce": record.reduce} if record.default else rules
            data = {f"{field}:{record.pattern}": value for field, value in rules.items() if value is not None}
        else:
            data = record.data
        if (known := self._sizes.get((kind, writer.number))) is None:
            sizes = self._journal.setting_sizes(kind, writer.number)
            known = sizes, self._limits.config_bytes - sum(sizes.values())
        sizes, room = known
        settings = []
        for key, value in data.items():
            try:
                if kind != "define":
                    checks.check_key(key, self._limits)
                encoded = msgspec.msgpack.encode(checks.checked_setting(value, self._limits), order="deterministic")
                growth = len(key) + len(encoded) - sizes.get(key, 0)
                if growth > room:
                    raise UnloggableError("too large", "too_large")
            except UnloggableError as error:
                _count(writer, error.reason, 1)
            else:
                room -= growth
                sizes[key] = len(key) + len(encoded)
                settings.append(Setting(key, writer.number, record.time, encoded))
        self._sizes[kind, writer.number] = sizes, room
        self._journal.save_settings(kind, settings)
        self.kinds.add(kind)


def count_missing(writer: Writer, status: Status) -> bool:
    """Count the records that a drained spool no longer held, and return whether there are more than before.

    The writer says how many it wrote, since a serial number can also be on its way from a GPU, or counted as dropped.
    One that vanished could not say so at the last, and for that stretch each gap in the numbers counts.
    """
    if writer.records is None or status.serials is None:
        return False
    written = status.records
    if status.ending and status.ending.kind == "vanished":
        written += max(0, writer.serials - status.serials)
    counted = writer.refused.get("corrupt", 0) + writer.refused.get("lost_from_spool", 0)
    _count(writer, "lost_from_spool", more := max(0, written - writer.records - counted))
    return more > 0


def _has_huge_integer(data: dict[str, Any]) -> bool:
    """MessagePack holds unsigned 64-bit integers, and SQLite does not."""
    return int in map(type, data.values()) and any(type(value) is int and value >= 2**63 for value in data.values())


def _count(writer: Writer, reason: str, count: int) -> None:
    if count:
        writer.refused[reason] = writer.refused.get(reason, 0) + count

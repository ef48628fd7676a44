"""Reads a batch's bytes as records, and holds them to the daemon's limits. Clients are not trusted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from ranklog._base import UnloggableError
from ranklog._contract import checks, records
from ranklog._contract.limits import Limits
from ranklog._contract.protocol import MOST_DROPPED_KEYS, UNDECODABLE, Batch, Status
from ranklog._contract.records import (
    Attachments,
    Carried,
    Console,
    Define,
    Files,
    Labels,
    Part,
    System,
    TimeUse,
    Training,
    UserAlert,
    Values,
)
from ranklog._contract.training import Evidence
from ranklog._spool.reading import SEGMENT_SPAN

from ..model.containers import has_more_containers
from ..model.roster import StoredSetting
from ..model.writer import Writer
from ..store.journal import Journal, Observation
from .attachments import PendingFiles
from .rows.cells import Cells
from .steps.assigner import StepAssigner

_LEAST_FOR_A_BLOCK = 12
_FILES = msgspec.msgpack.encode(Files.__struct_config__.tag)  # it follows the byte that opens the record


class Intake:
    """Gathers what the batches of one commit bring."""

    def __init__(
        self, journal: Journal, cells: Cells, files: PendingFiles, steps: StepAssigner, limits: Limits, now: float
    ) -> None:
        self.observations: list[Observation] = []
        """Console lines and samples of the machine, not numbered yet."""
        self.changed_settings: set[str] = set()
        """Their kinds, such as "config" and "define": each is the name of a record's class, in lower case."""
        self.labels: list[tuple[Writer, Labels]] = []
        self.alerts: list[tuple[Writer, UserAlert]] = []
        self.evidence: list[tuple[Writer, Evidence]] = []
        self._step_assigner = steps
        self._now = now
        self._times: list[float] = []
        """When the values of the batch in hand were logged."""
        self._journal = journal
        self._cells = cells
        self._pending_files = files
        self._limits = limits
        self._keys: tuple[str, ...] = ()
        self._sizes: dict[tuple[str, int], tuple[dict[str, int], int]] = {}
        self._unsaved_settings: defaultdict[str, list[StoredSetting]] = defaultdict(list)

    def take(self, writer: Writer, batch: Batch) -> bool:
        """Take the batch if it continues the writer's stream. Return whether all of it was taken."""
        writer.position = max(writer.position, batch.floor)
        self._times = []
        if batch.start != writer.position:
            return False
        scan = records.scan(batch.data, records.salt_of(batch.writer), ends_segment=batch.ends_segment)
        _count(writer, "corrupt", scan.corrupt)
        if writer.records is not None:
            writer.records += len(scan.payloads)
        payloads = scan.payloads
        if len(payloads) >= _LEAST_FOR_A_BLOCK:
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
                writer.serials = record.serial + 1
                writer.last_time = record.time
            self._take_record(writer, record, payload)
        if self._unsaved_settings:
            self._save_settings()
        self._step_assigner.end_batch(writer, self._now, sent_all=batch.uploaded or batch.status.ending is not None)
        if self._times:
            writer.progressed = self._now
            writer.pace = writer.pace.after(sorted(self._times))
        if batch.ends_segment:
            writer.position = (batch.start // SEGMENT_SPAN + 1) * SEGMENT_SPAN
        else:
            writer.position = batch.start + scan.consumed
        return scan.consumed == len(batch.data)

    def _save_settings(self) -> None:
        """A whole batch's at once, since a script may set thousands of summary keys one by one."""
        for kind, settings in self._unsaved_settings.items():
            self._journal.save_settings(kind, settings)
        self._unsaved_settings.clear()

    def _take_record(self, writer: Writer, record: records.AnyRecord, payload: bytes) -> None:
        if isinstance(record, records.Stepped):
            self._take_stepped(writer, record, payload)
        elif isinstance(record, Files):
            self._take_files(writer, record)
        elif isinstance(record, Console | System):
            self._take_observation(writer, record, len(payload))
        elif isinstance(record, Labels):
            self.labels.append((writer, record))
        elif isinstance(record, UserAlert):
            self.alerts.append((writer, record))
        elif isinstance(record, Training):
            self.evidence.append((writer, record.evidence))
        elif isinstance(record, TimeUse):
            stored = StoredSetting(str(record.serial), writer.number, record.time, records.encode(record.interval))
            self._unsaved_settings["time"].append(stored)
        else:
            self._take_settings(writer, record)

    def _take_blocks(self, writer: Writer, payloads: list[bytes]) -> list[bytes]:
        """Return the records that are left. If any key is refused, all go one by one, so that each loss is counted."""
        from ..model.columns.parsing import parse

        parsed, rest = parse(writer.number, payloads, _LEAST_FOR_A_BLOCK)
        # A file takes the step that was logged just before it, so it needs the records in their order.
        if any(payload[1:2] == _FILES for payload in rest) or not all(self._admits(block.keys) for block, _ in parsed):
            return payloads
        if not parsed or not self._step_assigner.take_blocks(writer, parsed, self._now):
            return payloads
        for block, _ in parsed:
            newest = block.serials.argmax()
            if block.serials[newest] >= writer.serials:
                writer.serials = int(block.serials[newest]) + 1
                writer.last_time = float(block.times[newest])
            self._times += block.times.tolist()
        return rest

    def _admits(self, keys: tuple[str, ...]) -> bool:
        if keys == self._keys:
            return True
        new = [key for key in keys if key not in self._cells.keys.series]
        if (
            len(keys) > self._limits.keys_per_call
            or len(self._cells.keys.series) + len(new) > self._limits.keys_per_run
        ):
            return False
        try:
            for key in new:
                checks.check_key(key, self._limits)
        except UnloggableError:
            return False
        for key in new:
            self._cells.keys.add(key)
        self._keys = keys
        return True

    def _take_stepped(self, writer: Writer, record: records.Stepped, payload: bytes) -> None:
        if isinstance(record, Values):
            record.data = self._admitted(writer, record.data, payload)
            keys = self._keys
        else:
            record.data = self._filter(writer, record.data)
            keys = tuple(record.data)
        if record.data:
            self._step_assigner.take(writer, record, keys, len(payload), self._now)
            if not isinstance(record, Attachments):
                self._times.append(record.time)

    def _admitted(self, writer: Writer, data: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """As `_filter`, for numbers and strings. Under known keys, only a string in a long record needs a check."""
        if len(payload) > self._limits.string_bytes and str in map(type, data.values()):
            data = self._filter(writer, data)
        if (keys := tuple(data)) != self._keys:  # else they have just passed
            if len(keys) > self._limits.keys_per_call or not data.keys() <= self._cells.keys.series.keys():
                data = self._filter(writer, data)
            self._keys = tuple(data)
        return data

    def _take_files(self, writer: Writer, record: Files) -> None:
        try:
            checks.check_key(record.name, self._limits)
            record.metadata = checks.checked_setting(record.metadata, self._limits)
            self._check_files(record.content)
        except UnloggableError as error:
            _count(writer, error.reason, 1)
        else:
            self._pending_files.add(writer, record)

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
            if item.original and item.original.files:
                self._check_files(item.original.files)
        return value

    def _take_observation(self, writer: Writer, record: Console | System, size: int) -> None:
        if isinstance(record, Console):
            writer.console_bytes += size
        if size > self._limits.string_bytes or (
            isinstance(record, Console) and writer.console_bytes > self._limits.console_bytes
        ):
            _count(writer, "console_lines", 1)
        else:
            self.observations.append(Observation(0, writer.hello.rank, writer.hello.host, record))

    def _filter(self, writer: Writer, data: dict[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in data.items():
            try:
                known = key in self._cells.keys.series
                full = not known and len(self._cells.keys.series) >= self._limits.keys_per_run
                if full or len(kept) >= self._limits.keys_per_call:
                    raise UnloggableError("too many keys", "too_many_keys")
                checks.check_key(key, self._limits)
                kept[key] = self._checked(value)
            except UnloggableError as error:
                _count(writer, error.reason, 1, key)
            else:
                if not known:
                    self._cells.keys.add(key)
        return kept

    def _take_settings(self, writer: Writer, record: records.Keyed | Define | Carried) -> None:
        kind = type(record).__name__.lower()
        if isinstance(record, Define):
            rules = {field: getattr(record, field) for field in ("reduce", "per_rank", "summary", "step_metric")}
            rules["summary"] = record.summaries or record.summary
            rules = {"default_reduce": record.reduce} if record.default else rules
            data = {f"{field}:{record.pattern}": value for field, value in rules.items() if value is not None}
        elif isinstance(record, Carried):
            data = {record.name: record.data}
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
                checked = value if kind == "carried" else checks.checked_setting(value, self._limits)
                encoded = msgspec.msgpack.encode(checked, order="deterministic")
                growth = len(key) + len(encoded) - sizes.get(key, 0)
                if growth > room:
                    raise UnloggableError("too large", "too_large")
            except UnloggableError as error:
                _count(writer, error.reason, 1, key)
            else:
                room -= growth
                sizes[key] = len(key) + len(encoded)
                settings.append(StoredSetting(key, writer.number, record.time, encoded))
        self._sizes[kind, writer.number] = sizes, room
        self._unsaved_settings[kind] += settings
        self.changed_settings.add(kind)


def count_lost_records(writer: Writer, status: Status) -> bool:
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
    more = max(0, written - writer.records - counted)
    _count(writer, "lost_from_spool", more)
    return more > 0


def _count(writer: Writer, reason: str, count: int, key: str | None = None) -> None:
    if key is not None:
        named = dict.fromkeys([*writer.refused_keys.get(reason, []), key[:80]])
        writer.refused_keys[reason] = list(named)[:MOST_DROPPED_KEYS]
    if count:
        writer.refused[reason] = writer.refused.get(reason, 0) + count

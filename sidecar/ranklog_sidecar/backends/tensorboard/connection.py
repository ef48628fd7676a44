"""One directory of events for each run. An event file cannot be edited, so each exporter writes a new one."""

import itertools
import json
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ranklog._backends.tensorboard import is_remote

from ...model.jsonable import plain
from ...store.journal import Entry, sync_to_disk
from ..interface import BusyError, Connection, Description, Outcome, StuckError, Target
from . import folder
from .order import Order, StepValue

try:
    import google_crc32c
    from tensorboard.compat.proto.event_pb2 import Event

    from . import summaries
    from .read_back import TensorBoardReadBack
except ImportError as error:
    advice = "install ranklog[tensorboard], and run `ranklog sync`"
    raise StuckError(f"the daemon's Python lacks {error.name}; {advice}") from None


class TensorBoard(Connection):
    """It appends as the run goes on, and writes the file anew at the end if something has come out of order."""

    window = 20_000
    starts_over = True
    read_back = TensorBoardReadBack

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._address = folder.address_of(target)
        self._bucket = folder.Bucket(target, self._address) if is_remote(self._address) else None
        self._directory = target.directory if self._bucket else Path(self._address)
        self._description: Description | None = None
        self._hparams: Any = None
        self._known = self._written = 0

    def open(self, known: int) -> int:
        if self._bucket:
            self._bucket.make()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._known = known
        self._begin()
        self.url = self._address
        return 0

    def send(self, entries: Sequence[Entry]) -> None:
        events: list[Any] = []
        for entry in entries:
            for each in self._order.place(entry):
                if not events or (events[-1].step, events[-1].wall_time) != (each.step, each.time):
                    events.append(Event(step=each.step, wall_time=each.time))
                events[-1].summary.value.extend(self._summaries_of(each))
        _append(self._file, events)
        self._written = max(self._written, entries[-1].number)
        # The bucket has what is known already, and must not get a shorter file in place of that.
        self.confirmed = max(self.confirmed, min(self._written, self._known)) if self._bucket else self._written

    def check(self) -> None:
        if self._bucket and self._written > self.confirmed and time.monotonic() >= self._bucket.due_at:
            try:
                self._bucket.upload(self._file)
            except BusyError as error:
                self.held_up = str(error)
            else:
                self.confirmed = self._written
                self.held_up = None

    def describe(self, description: Description) -> None:
        self._description = description
        hparams = summaries.hparams(description.config, self.target.started)
        if hparams != self._hparams:
            self._order.is_stale |= self._hparams is not None  # TensorBoard reads only the first
            self._hparams = hparams
            self._add(hparams)

    def close(self, outcome: Outcome | None) -> None:
        if self._order.is_stale:
            self._begin()
            entries = iter(self.target.entries())
            while page := list(itertools.islice(entries, 1000)):
                self.send(page)
        if self._description:
            self._add(summaries.text("ranklog/name", self._description.spec.name))
            summary = {key: value for key, value in self._description.summary.items() if not key.startswith("ranklog/")}
            if summary:
                self._add(summaries.text("ranklog/summary", json.dumps(plain(summary), indent=2, ensure_ascii=False)))
        if outcome:
            said = outcome.state + (f": {outcome.failure.headline}" if outcome.failure else "")
            self._add(summaries.ending(succeeded=outcome.failure is None, ended=outcome.ended))
            self._add(summaries.text("ranklog/state", said))
        self._order.is_stale = True  # if what follows fails, the next try must not add those a second time
        sync_to_disk(self._file)
        if self._bucket:
            self._bucket.upload(self._file)
            self.held_up = None

    def _summaries_of(self, each: StepValue) -> list[Any]:
        shown = []
        for tag, item in summaries.tagged(each.key, each.value):
            try:
                shown += summaries.of(self.target, tag, item)
            except summaries.NotShownError as error:
                detail = f"{each.key} at step {each.step}: {error}"
                self.leave_out(each.entry, "TensorBoard cannot show this media", keys=[each.key], detail=detail)
        return shown

    def _begin(self) -> None:
        self._order = Order(self.target.entries())
        for old in folder.own_files(self.target, self._directory):
            old.unlink()
        self._file = self._directory / folder.file_name(self.target, time.time_ns())
        _append(self._file, [Event(wall_time=self.target.started, file_version="brain.Event:2")])
        if self._hparams is not None:
            self._add(self._hparams)

    def _add(self, value: Any) -> None:
        _append(self._file, [Event(wall_time=time.time(), summary={"value": [value]})])


def _append(file: Path, events: Iterable[Any]) -> None:
    with file.open("ab") as opened:
        for event in events:
            data = event.SerializeToString()
            head = struct.pack("<Q", len(data))
            opened.write(head + _checksum(head) + data + _checksum(data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

"""One directory of events for each run. An event file cannot be edited, so each exporter writes a new one."""

import hashlib
import itertools
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...store.journal import Entry, sync_to_disk
from .. import content
from ..interface import Connection, Description, Outcome, StuckError, Target
from .order import Order

try:
    import google_crc32c
    from tensorboard.compat.proto.event_pb2 import Event

    from . import summaries
except ImportError as error:
    advice = "install ranklog[tensorboard], and run `ranklog sync`"
    raise StuckError(f"the daemon's Python lacks {error.name}; {advice}") from None

_NAME = "events.out.tfevents.{}.ranklog"


class TensorBoard(Connection):
    """It appends as the run goes on, and writes the file anew at the end if something has come out of order."""

    window = 20_000
    starts_over = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.destination.url is None:
            raise StuckError("there is no directory; set RANKLOG_TENSORBOARD_DIR and run `ranklog sync`")
        name = target.id if target.spec.name == target.id else f"{target.spec.name}-{target.id}"
        self._directory = Path(target.known_url or Path(target.destination.url, _part(target.project), _part(name)))
        self._hparams: Any = None
        self._refused_to = 0

    def open(self, known: int) -> int:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._refused_to = known
        self._begin()
        self.url = str(self._directory)
        return 0

    def send(self, entries: Sequence[Entry]) -> None:
        events: list[Any] = []
        for entry in entries:
            for step, _, moment, key, value in self._order.place(entry):
                try:
                    made = list(summaries.of(self.target, key, value))
                except (summaries.NotShownError, FileNotFoundError, ValueError, IndexError, TypeError) as error:
                    self.refusals.extend([f"{key} at step {step}: {error}"] * (entry.number > self._refused_to))
                    continue
                if not events or (events[-1].step, events[-1].wall_time) != (step, moment):
                    events.append(Event(step=step, wall_time=moment))
                events[-1].summary.value.extend(made)
        _append(self._file, events)
        self.confirmed = max(self.confirmed, entries[-1].number)

    def describe(self, description: Description) -> None:
        hparams = summaries.hparams(description.config, description.spec.name, self.target.started)
        if hparams != self._hparams:
            self._order.is_stale |= self._hparams is not None  # TensorBoard reads only the first
            self._hparams = hparams
            self._add(hparams)

    def close(self, outcome: Outcome | None) -> None:
        if self._order.is_stale:
            self._refused_to = self.confirmed
            self._begin()
            entries = iter(self.target.entries())
            while page := list(itertools.islice(entries, 1000)):
                self.send(page)
        if outcome:
            said = outcome.state + (f": {outcome.failure.headline}" if outcome.failure else "")
            self._add(summaries.ending(succeeded=outcome.failure is None, ended=outcome.ended))
            self._add(summaries.text("ranklog/state", said))
        sync_to_disk(self._file)

    def _begin(self) -> None:
        self._order = Order(self.target.entries())
        for old in self._directory.glob(_NAME.format("*")):
            old.unlink()
        self._file = self._directory / _NAME.format(time.time_ns())
        _append(self._file, [Event(wall_time=self.target.started, file_version="brain.Event:2")])
        if self._hparams is not None:
            self._add(self._hparams)

    def _add(self, value: Any) -> None:
        _append(self._file, [Event(wall_time=time.time(), summary={"value": [value]})])


def _append(file: Path, events: Iterable[Any]) -> None:
    with file.open("ab") as opened:
        for event in events:
            data = event.SerializeToString()
            opened.write((head := struct.pack("<Q", len(data))) + _checksum(head) + data + _checksum(data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _part(name: str) -> str:
    """One directory's name. If it had to change, a hash keeps it apart from others."""
    safe = content.safe_path(name.replace("/", "_"))
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

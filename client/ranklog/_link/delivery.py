"""Moves one spool to the daemon, one synchronous step at a time. Live and orphaned spools share it."""

import os
import time
from collections import deque
from pathlib import Path

from msgspec import structs

from .._base import RefusedError, suppress
from .._contract.limits import KIB, MIB
from .._contract.protocol import Ack, Batch, Hello, Status, Upload
from .._contract.records import FRAME_HEAD, MARKER, payload_length
from .._contract.vitals import Lap, Pulse, Stack
from .._spool import contents
from .._spool.reading import SEGMENT_SPAN, Secrets, Spool
from .transports import Transport, ask, send

_ENVELOPE_BYTES = 32 * KIB
_VITALS_BYTES = 24 * KIB
_UPLOAD_TURN = 0.1  # seconds of files between two batches, so that they never hold up metrics


class SpoolDelivery:
    """Keeps one spool's position at the daemon, and sends what follows it."""

    def __init__(self, spool: Spool, hello: Hello, secrets: Secrets, transport: Transport) -> None:
        self.ack: Ack | None = None
        self.oversized = 0
        self.laps: dict[str, list[Lap]] = {}
        self.stack: Stack | None = None
        """These two go with the next batch that has room for them."""
        self.pulse: Pulse | None = None
        self._spool = spool
        self._hello = hello
        self._keys = secrets.keys
        self._transport = transport
        self.position = self._floor = min(spool.segments(), default=0) * SEGMENT_SPAN
        self._blobs: deque[Path] = deque()
        self._uploaded = 0
        self._room = 0  # unknown until the daemon has answered the hello
        self._greeted_with = hello

    @property
    def is_greeting(self) -> bool:
        return not self._room

    def readdress(self, hello: Hello, secrets: Secrets, transport: Transport) -> None:
        """Have the next step greet the daemon anew. Only a spool that is unsent may change its run or transport."""
        self._transport = transport
        self._keys = secrets.keys
        self._hello = hello

    def step(self, status: Status) -> bool:
        """Send one batch. True means that the daemon has committed all that was waiting, and the status."""
        if (hello := self._hello) is not self._greeted_with:
            self._greeted_with = hello
            self._room = 0
        self._blobs = self._blobs or deque(self._spool.blobs())
        if not self._blobs:
            return self._send_batch(status)
        self._send_batch(structs.replace(status, ending=None))
        deadline = time.monotonic() + _UPLOAD_TURN
        while self._room and self._blobs and time.monotonic() < deadline:
            if self._send_chunk(self._blobs[0]):
                self._blobs.popleft().unlink(missing_ok=True)
                self._uploaded = 0
        return False

    def _send_chunk(self, path: Path) -> bool:
        """Send the file's next chunk, and return whether the file is done with."""
        with suppress(FileNotFoundError), path.open("rb") as file:  # else another adopter has sent it
            data = os.pread(file.fileno(), min(MIB, self._room), self._uploaded)
            status = os.fstat(file.fileno())
            if contents.has_changed(path, status):  # the daemon counts the loss
                return True
            upload = Upload(
                run=self._hello.run.id,
                writer=self._hello.writer,
                sha256=path.name[-64:],
                size=status.st_size,
                offset=self._uploaded,
                data=data,
                is_ticket=contents.is_ticket(path),
            )
            try:
                self._uploaded = ask(self._transport, upload, int)
            except RefusedError as error:
                if error.code in ("too_large", "malformed"):  # for good; the daemon counts the loss
                    return True
                raise
            return self._uploaded >= upload.size
        return True

    def _send_batch(self, status: Status) -> bool:
        batch = Batch(self._hello.run.id, self._hello.writer, self.position, floor=self._floor, pulse=self.pulse)
        if self._room:
            batch.data, batch.ends_segment, batch.drained = self._spool.read(self.position, self._room)
            batch.uploaded = not self._blobs and not self._spool.blobs()
            if self._skip_oversized(batch.data):
                return False
        else:
            batch.hello = self._hello
            batch.keys = self._keys
        dropped = dict(status.dropped)
        if self.oversized:
            dropped["too_large"] = dropped.get("too_large", 0) + self.oversized
        batch.status = structs.replace(status, dropped=dropped, records=max(0, status.records - self.oversized))
        has_room_for_vitals = len(batch.data) + _VITALS_BYTES <= self._room
        if has_room_for_vitals and not (status.ending and status.ending.message):
            batch.laps = self.laps
            batch.stack = self.stack
            self.laps = {}
            self.stack = None

        was_greeting = self.is_greeting
        self._room = 0  # after any failure, greet again: it may be another daemon
        self.ack = ack = send(self._transport, batch)
        if ack.position is None:
            return False
        self._room = ack.frame_bytes - _ENVELOPE_BYTES
        self._advance(ack.position)
        next_segment = (batch.start // SEGMENT_SPAN + 1) * SEGMENT_SPAN
        end = next_segment if batch.ends_segment else batch.start + len(batch.data)
        return not was_greeting and batch.drained and ack.position == end

    def _advance(self, position: int) -> None:
        for segment in range(self._floor // SEGMENT_SPAN, position // SEGMENT_SPAN):
            self._spool.release(segment)
        self._floor = max(self._floor, position - position % SEGMENT_SPAN)
        self.position = position

    def _skip_oversized(self, data: bytes) -> bool:
        """Pass over a record that this daemon will never take, so that it cannot block the rest."""
        if len(data) < self._room or not data.startswith(MARKER):
            return False
        size = FRAME_HEAD.size + payload_length(data)
        if size <= self._room:
            return False
        # A damaged length looks the same. A real one ends at the next frame or at the segment's end.
        edge = self._spool.read(self.position + size - 1, 1 + len(MARKER)).data
        same_segment = (self.position + size) // SEGMENT_SPAN == self.position // SEGMENT_SPAN
        if same_segment and edge and MARKER.startswith(edge[1:]):
            self.position += size
        elif (next_marker := data.find(MARKER, 1)) > 0:
            self.position += next_marker
        else:
            self.position += len(data)
        self._floor = self.position
        self.oversized += 1
        return True

"""Where one process's records of one run go: it numbers them, appends them to the spool, and counts what it cannot."""

import contextlib
import io
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from .._base import RanklogError, UnloggableError, say, suppress, warn_once
from .._contract.limits import KIB, Limits
from .._contract.records import LARGE_FILE, Blob, Record, encode
from .._send.writer import Writer
from .._spool.contents import SpoolFullError
from .._spool.writing import SpoolClosedError
from .masked_records import MASKERS


def warn_unwritable(error: Exception) -> None:
    warn_once("disk_error", f"cannot write the spool: {error}. Values are dropped and counted until it works.")


class Output:
    """Writes a run's records. It takes no lock, so any thread, signal handler or finalizer may call it at any time."""

    def __init__(self, open_writer: Callable[[], Writer | None], limits: Limits, *, strict: bool) -> None:
        """`open_writer` returns None while another caller is opening it, who then calls `write_early`."""
        self.writer: Writer | None = None
        self.dropped: Counter[str] = Counter()
        self.serials = 0
        self.limits = limits
        self.largest_record = limits.frame_bytes - 33 * KIB
        self._open_writer = open_writer
        self._strict = strict
        self._early: deque[tuple[Record, int]] = deque()

    def stamp(self) -> tuple[int, float]:
        """The next serial number and the time, which are the first two fields of every record."""
        self.serials = serials = self.serials + 1
        return serials - 1, time.time()

    def open(self) -> Writer:
        if writer := self.writer or self._open_writer():
            return writer
        raise UnloggableError("the call interrupted the opening of the run", "interrupted")

    def write(self, record: Record, count: int = 1, writer: Writer | None = None) -> None:
        """Append a record to the spool. If that fails, `count` values are counted as lost."""
        if type(record) in MASKERS:
            record = MASKERS[type(record)](record)
        try:
            payload = encode(record)
            if len(payload) > self.largest_record:
                self._write_halves(record, writer)
            elif writer:
                writer.spool.append(payload)
            elif not self._append(payload):
                self._early.append((record, count))
                if self.writer:
                    self.write_early()
        except SpoolFullError as error:
            self.count("spool_full", count)
            warn_once(
                "spool_full",
                f"the spool is full: {error.strerror}. Values are dropped and counted until there is room.",
            )
        except (OSError, RanklogError) as error:
            if isinstance(error, UnloggableError):
                raise
            self.count("disk_error", count)
            warn_unwritable(error)

    def write_unasked(self, record: Record, writer: Writer) -> bool:
        """Return whether there was room. The second half of a spool is kept for what the user logs."""
        if writer.spool.is_half_full:
            return False
        if type(record) in MASKERS:
            record = MASKERS[type(record)](record)
        try:
            writer.spool.append(encode(record))
        except OSError:
            return False
        return True

    def write_early(self) -> None:
        """Write what came while the writer was being opened."""
        with suppress(IndexError):
            for _ in range(len(self._early)):
                self.write(*self._early.popleft())

    def store(self, content: bytes | Path, name: str) -> Blob:
        contents = self.open().spool.contents
        if isinstance(content, Path) and not content.is_file():
            raise UnloggableError(f"{content} is not a file")
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as source, _spooling():
            size = source.seek(0, io.SEEK_END)
            source.seek(0)
            return contents.add(source, _as_name(name), size, self.limits.file_bytes)

    def store_file(self, content: bytes | Path, name: str, *, is_ours: bool = False) -> Blob:
        """For a `Files` record. A large file may only be lent, so call `wait_for_lent` once the record is written."""
        if isinstance(content, bytes) or not content.is_file() or content.stat().st_size < LARGE_FILE:
            return self.store(content, name)
        content.open("rb").close()  # an unreadable file is no fault of the spool's
        contents = self.open().spool.contents
        with _spooling():
            return contents.add_large(content, _as_name(name), self.limits.file_bytes, is_ours=is_ours)

    def wait_for_lent(self, name: str, blobs: Sequence[Blob]) -> bool:
        """Return whether the run is done with the files that these were made from."""
        receipt = self.open().wait_for_lent(blobs)
        if receipt.trouble is None:
            return True
        if receipt.is_settled:
            self.count("not_copied", 1)
            say(f"there is no room for a copy of {name!r}, and {receipt.trouble}. The run only refers to your file.")
        else:
            say(f"{name!r} is not uploaded yet: {receipt.trouble}. Leave its files as they are until it has arrived.")
        return False

    def refuse(self, key: str | None, error: Exception, count: int = 1) -> None:
        reason = error.reason if isinstance(error, UnloggableError) else "unloggable"
        if key is not None and self.writer:
            self.writer.name_dropped(reason, _as_name(key[:80]))
        self.count(reason, count)
        subject = "a call" if key is None else ascii(key[:80])
        if self._strict:
            raise UnloggableError(f"cannot log {subject}: {error}", reason) from error
        # Keys past a limit are often all different, so they share one warning.
        topic = reason if key is None or reason in ("too_many_keys", "bad_key", "too_deep") else key
        warn_once(("dropped", topic), f"dropped {subject}: {error}", kind=reason)

    def count(self, reason: str, count: int) -> None:
        self.dropped.update({reason: count})
        if writer := self.writer:
            writer.save_status()

    def _append(self, payload: bytes) -> bool:
        while writer := self.writer or self._open_writer():
            with suppress(SpoolClosedError):  # `finish()` came in between, and the next writer takes it
                writer.spool.append(payload)
                return True
        return False

    def _write_halves(self, record: Any, writer: Writer | None) -> None:
        items = list(record.data.items()) if hasattr(record, "data") else [(record.name, None)]
        if len(items) == 1:
            message = f"it does not fit in a frame of {self.limits.frame_bytes} bytes (RANKLOG_MAX_FRAME_BYTES)"
            [(key, _)] = items
            self.refuse(key, UnloggableError(message, "too_large"))
            return
        first = dict(items[: len(items) // 2])
        second = dict(items[len(items) // 2 :])
        self.write(structs.replace(record, data=first), len(first), writer)
        serial, _ = self.stamp()
        self.write(structs.replace(record, serial=serial, data=second), len(second), writer)


def _as_name(name: str) -> str:
    return name.encode(errors="replace").decode()


@contextlib.contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "spool_full" if isinstance(error, SpoolFullError) else "disk_error"
        raise UnloggableError(f"it cannot be spooled: {error.strerror}", reason) from None

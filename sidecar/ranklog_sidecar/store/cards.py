"""A finished run's card: what lists show of it, in a file that is read far sooner than its journal."""

import os
from typing import NamedTuple

import msgspec

from ranklog._base import suppress, write_private
from ranklog._contract import integers, records

from .runs import RunDir

_NAME = "card.cache"

Stamp = tuple[int, int]


class _Card(NamedTuple):
    """Each part is decoded only by whoever needs it."""

    journal: Stamp
    parts: dict[str, msgspec.Raw]


_decode = msgspec.msgpack.Decoder(_Card).decode


def stamp_of(directory: str) -> Stamp | None:
    """Of the run's journal, unless somebody has it open."""
    with suppress(OSError):
        status = os.stat(f"{directory}/journal.db")
        if not os.path.exists(f"{directory}/journal.db-wal"):
            return status.st_mtime_ns, status.st_size
    return None


def write(run: RunDir, stamp: Stamp, **parts: object) -> None:
    """`stamp` is from before the parts were read."""
    card = _Card(stamp, {name: msgspec.Raw(integers.encode(part)) for name, part in parts.items()})
    with suppress(OSError):
        write_private(run.path / _NAME, records.frame(msgspec.msgpack.encode(card)))


def read(directory: str, part: str) -> bytes | None:
    """Its bytes, or None if there is no card or the journal has changed since. A Path would double its time."""
    try:
        with open(f"{directory}/{_NAME}", "rb", buffering=0) as file:
            card = _decode(records.payload_at(file.read()) or b"")
    except (OSError, msgspec.DecodeError):
        return None
    return bytes(card.parts[part]) if part in card.parts and card.journal == stamp_of(directory) else None


def remove(run: RunDir) -> None:
    """Before the journal changes, since a file system's clock may tick too slowly to tell."""
    (run.path / _NAME).unlink(missing_ok=True)

"""What a writer appends to its spool, and the frames that carry it to the journal.

A frame is a two-byte marker, the payload's length and its CRC-32, then the payload: one record as a
MessagePack array whose first item is its kind.
"""

import contextlib
import itertools
import struct
import zlib
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from . import integers
from .fields import MOST_RANKS, Count, Rank, Seconds, Sha256, ShortText
from .time_use import Interval
from .training import Evidence

LARGEST_STEP = 2**53  # the vendors' JSON holds no larger integer exactly
LARGE_FILE = 2**20
"""From this size on, the daemon hashes a logged file, and keeps it only as a cache once the backends have it."""
MARKER = b"\xc1R"  # 0xC1 starts no MessagePack value and occurs in no UTF-8 text
FRAME_HEAD = struct.Struct("<2sII")

Value = int | float | str
Step = Annotated[int, Meta(ge=-LARGEST_STEP, le=LARGEST_STEP)]
AxisSteps = dict[str, tuple[Step, bool]]
"""The step metrics that a record lacks: each one's step as of the call, and whether that was counted."""
MediaKind = Literal["image", "audio", "video", "html", "table", "histogram", "text"]
Reducer = Literal["mean", "sum", "min", "max", "first"]
Level = Literal["INFO", "WARN", "ERROR"]
Combine = Literal["sum", "mean", "min", "max", "norm"]
Aggregate = Literal["last", "min", "max", "mean", "none", "first"]


class Blob(Struct, frozen=True):
    """A file's content, which travels and is stored apart from the record that names it."""

    sha256: Sha256
    """In a spool, a large file has a random ticket here. The daemon puts its hash in that place."""
    size: Count
    name: ShortText

    @property
    def is_large(self) -> bool:
        return self.size >= LARGE_FILE


class OriginalValue(Struct, frozen=True, omit_defaults=True):
    """A value as an intercepted tracker's SDK made it. Only that tracker's backend reads it."""

    json: str
    files: tuple[Blob, ...] = ()
    """Those that it refers to, under the SDK's names for them."""


class OriginalFiles(Struct, frozen=True):
    """What an intercepted tracker's SDK said of some files. Only that tracker's backend reads it."""

    record: Blob
    digest: ShortText
    """Ranks that give the same have saved the same."""


class Media(Struct, frozen=True, omit_defaults=True):
    """One image, sound, video, page, table, histogram or text."""

    kind: MediaKind
    files: tuple[Blob, ...] = ()
    """Its content; after a table's own, that of the images in its cells."""
    text: str | None = None
    """The content of a text or a histogram, which need no file."""
    caption: ShortText | None = None
    rank: Rank = 0
    original: OriginalValue | None = None
    """It stands for all of a call's items under one key, and the first of them has it."""

    @property
    def content(self) -> tuple[Blob, ...]:
        return self.files + (self.original.files if self.original else ())

    @property
    def is_data(self) -> bool:
        """It is no media to the script, but a value such as True, None or a list. Its text shows it."""
        return self.kind == "text" and self.original is not None


class Part(Struct, frozen=True):
    """One rank's part of a number that is spread over the ranks, as a partial DTensor is."""

    value: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float
    combine: Combine
    index: Rank
    count: Annotated[int, Meta(ge=1, le=MOST_RANKS)]
    order: Annotated[float, Meta(gt=0, le=1e300)] = 1.0
    """A norm's."""


RowValue = Value | list[Media]


class Record(Struct, array_like=True, tag_field="record"):
    """What every kind of record has."""

    serial: Count
    """Orders the calls of one writer, even when a GPU value is written late."""
    time: Seconds


class Values(Record, tag=1):
    """Numbers and strings at one step."""

    step: Step
    weight: Annotated[float, Meta(ge=0, le=1e300)]
    data: dict[str, Value]
    counted: bool = False
    """The step was counted from 0, with none given. In a resumed run it is added to the key's earlier steps."""
    axes: AxisSteps | None = None


class Parts(Record, tag=10):
    """This rank's parts of sharded numbers at one step."""

    step: Step
    data: dict[str, Part]
    counted: bool = False
    axes: AxisSteps | None = None


class Config(Record, tag=2):
    """Entries of `run.config`."""

    data: dict[str, Any]


class Summary(Record, tag=3):
    """Entries of `run.summary`."""

    data: dict[str, Any]


class Define(Record, tag=4):
    """One call of `define_metric`."""

    pattern: ShortText
    reduce: Reducer | None = None
    per_rank: bool | None = None
    summary: Aggregate | None = None
    step_metric: ShortText | None = None
    default: bool = False
    """An adapter's reduction for exactly this key, which gives way to any `define_metric` that matches it."""
    summaries: tuple[Aggregate, ...] = ()
    """In place of `summary`: the key's summary is a dict of these."""


class Attachments(Record, tag=5):
    """Media at one step."""

    step: Step
    data: dict[str, list[Media]]
    counted: bool = False
    axes: AxisSteps | None = None

    @property
    def content(self) -> list[Blob]:
        return [blob for items in self.data.values() for item in items for blob in item.content]


class Files(Record, tag=6):
    """One plain file, or an artifact."""

    name: ShortText
    files: list[Blob]
    type: ShortText | None = None
    """An artifact's; a plain file has none."""
    aliases: list[ShortText] = []
    metadata: dict[str, Any] = {}
    step: Step | None = None
    """The last that its writer had logged. The daemon fills it in."""
    description: Annotated[str, Meta(max_length=16_384)] | None = None
    original: OriginalFiles | None = None

    @property
    def content(self) -> list[Blob]:
        return [*self.files, self.original.record] if self.original else self.files


class Console(Record, tag=7):
    """One line of a rank's output."""

    text: str
    stderr: bool


class System(Record, tag=8):
    """One sample of a node's load."""

    data: dict[ShortText, float]


class Job(Record, tag=9):
    """The job's command, code and packages."""

    data: dict[str, Any]


class Details(Record, tag=11):
    """What a script told its tracker that only a backend understands, and the calls that were not carried."""

    data: dict[str, Any]
    """Each key is KIND:NAME."""


class Labels(Record, tag=12):
    """A new name, new tags or new notes."""

    name: ShortText | None = None
    tags: Annotated[tuple[ShortText, ...], Meta(max_length=1024)] | None = None
    notes: Annotated[str, Meta(max_length=16_384)] | None = None


class UserAlert(Record, tag=13):
    """One call of `alert`."""

    title: ShortText
    text: Annotated[str, Meta(max_length=16_384)]
    level: Level
    wait: Seconds | None = None
    """How long the script wants no other alert with this title."""


class Carried(Record, tag=14):
    """A record of an intercepted tracker's SDK, as that made it. It takes the place of an earlier one of its name."""

    name: ShortText
    data: bytes


class Training(Record, tag=15):
    """What the daemon compares between ranks. It is not stored."""

    evidence: Evidence


class TimeUse(Record, tag=16):
    """Where the rank's time has gone since its last such record."""

    interval: Interval


IGNORED = "ignored"
"""The kind of detail that names a call which was not carried, and holds the warning."""
BESIDE = "_beside:"
"""How a key begins that only says more of another key's value, for an intercepted tracker's backend."""
NESTED = "nested"
"""The kind of detail that holds the parts of a key which an intercepted tracker takes apart."""

Stepped = Values | Parts | Attachments
Keyed = Config | Summary | Job | Details
AnyRecord = Stepped | Keyed | Define | Files | Console | System | Labels | UserAlert | Carried | Training | TimeUse

encode = integers.encode
decode: Callable[[bytes], AnyRecord] = integers.decoder(AnyRecord, integers.LARGEST)


def salt_of(writer: str) -> int:
    """Each writer seeds the CRC differently, so a frame inside logged bytes never passes for its own."""
    return zlib.crc32(writer.encode())


def frame(payload: bytes, salt: int = 0) -> bytes:
    return FRAME_HEAD.pack(MARKER, len(payload), zlib.crc32(payload, salt)) + payload


def payload_length(data: bytes, offset: int = 0) -> int:
    """The length that the frame's head at that offset claims, unchecked."""
    _, length, _ = FRAME_HEAD.unpack_from(data, offset)
    return int(length)


def payload_at(data: bytes, offset: int = 0, salt: int = 0) -> bytes | None:
    """The payload of the whole, intact frame at that offset, if there is one."""
    body = offset + FRAME_HEAD.size
    if body > len(data):
        return None
    marker, length, crc = FRAME_HEAD.unpack_from(data, offset)
    if marker != MARKER or body + length > len(data):
        return None
    payload = data[body : body + length]
    return payload if zlib.crc32(payload, salt) == crc else None


class Scan(NamedTuple):
    """The records that a stretch of bytes holds."""

    payloads: list[bytes]
    consumed: int
    corrupt: int
    """Damaged stretches that were skipped."""


def scan(data: bytes, salt: int, *, ends_segment: bool) -> Scan:
    """Split bytes into payloads, skipping damage.

    An unfinished last frame is left for next time. At the end of a segment it is the torn tail of a
    `log()` that never returned, so it is skipped and not counted.
    """
    payloads: list[bytes] = []
    offset = corrupt = 0
    while (offset := _take_frames(data, offset, salt, payloads)) < len(data):
        if (following := _next_frame(data, offset, salt)) is not None:
            offset = following
            corrupt = corrupt + 1
        elif _is_unfinished(data, offset):
            break
        else:
            # An unfinished frame may follow the damage; stop at its marker.
            marker = -1 if ends_segment else data.find(MARKER[:1], offset + 1)
            while marker >= 0 and not _is_unfinished(data, marker):
                marker = data.find(MARKER[:1], marker + 1)
            offset = len(data) if marker < 0 else marker
            corrupt = corrupt + 1
            break
    return Scan(payloads, len(data) if ends_segment else offset, corrupt)


def _take_frames(data: bytes, offset: int, salt: int, payloads: list[bytes]) -> int:
    """`payload_at` for as long as it succeeds, with no call for each frame. Return where it stopped."""
    unpack = FRAME_HEAD.unpack_from
    head = FRAME_HEAD.size
    last = 0
    alike = 0
    with contextlib.suppress(struct.error):  # the end
        while True:
            marker, length, crc = unpack(data, offset)
            if marker != MARKER or (end := offset + head + length) > len(data):
                break
            payload = data[offset + head : end]
            if zlib.crc32(payload, salt) != crc:
                break
            payloads.append(payload)
            offset = end
            alike = alike + 1 if length == last else 1
            last = length
            if alike >= 8 and (run := _take_run(data, offset, salt, length, min(4 * alike, 256))):
                payloads += run
                offset = offset + len(run) * (head + length)
                alike = alike + len(run)
            elif alike >= 8:
                alike = 0
    return offset


def _take_run(data: bytes, offset: int, salt: int, length: int, most: int) -> tuple[bytes, ...]:
    """So many frames of one length, or all that are left, with no loop in Python. None unless all are intact."""
    size = FRAME_HEAD.size + length
    if not (count := min(most, (len(data) - offset) // size)):
        return ()
    fields = struct.unpack_from("<" + f"6sI{length}s" * count, data, offset)
    heads = fields[::3]
    sums = fields[1::3]
    payloads = fields[2::3]
    is_whole = heads.count(MARKER + length.to_bytes(4, "little")) == count
    return payloads if is_whole and tuple(map(zlib.crc32, payloads, itertools.repeat(salt))) == sums else ()


def _next_frame(data: bytes, offset: int, salt: int) -> int | None:
    budget = 8 * len(data)  # crafted false markers must not make the search quadratic
    while budget > 0 and 0 <= (offset := data.find(MARKER, offset + 1)) <= len(data) - FRAME_HEAD.size:
        if payload_at(data, offset, salt) is not None:
            return offset
        if not _is_unfinished(data, offset):
            budget -= payload_length(data, offset)
    return None


def _is_unfinished(data: bytes, offset: int) -> bool:
    if not MARKER.startswith(data[offset : offset + 2]):
        return False
    body = offset + FRAME_HEAD.size
    return body > len(data) or body + payload_length(data, offset) > len(data)

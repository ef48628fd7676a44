"""A JSON object whose last field is the CRC-32 of the text before it. Older readers ignore the field."""

import re
import zlib
from typing import TypeVar

import msgspec

T = TypeVar("T")

_LAST_FIELD = re.compile(rb',"checksum":(\d{1,10})\}\Z')


def encode(struct: msgspec.Struct) -> bytes:
    text = msgspec.json.encode(struct).removesuffix(b"}")
    return b'%b,"checksum":%d}' % (text, zlib.crc32(text))


def decode(data: bytes, kind: type[T]) -> T:
    """An object with no checksum is taken as it is. One with a wrong checksum raises `msgspec.DecodeError`."""
    if (field := _LAST_FIELD.search(data)) and int(field[1]) != zlib.crc32(data[: field.start()]):
        raise msgspec.DecodeError("it does not match its checksum")
    return msgspec.json.decode(data, type=kind)

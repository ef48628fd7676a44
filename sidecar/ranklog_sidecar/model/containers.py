"""Counts what MessagePack or JSON holds without making it: a list takes a byte or two there, and sixty in memory."""

from collections.abc import Iterator
from itertools import islice

_OPENERS = bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
_SKIPPED = {
    **{0xA0 + size: size for size in range(32)},
    0xCA: 4, 0xCB: 8, 0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8, 0xD0: 1, 0xD1: 2, 0xD2: 4, 0xD3: 8,
    0xD4: 2, 0xD5: 3, 0xD6: 5, 0xD7: 9, 0xD8: 17, 0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4,
}  # fmt: skip
"""How many bytes follow each mark."""
_SIZED = {
    0xC4: (1, 0),
    0xC5: (2, 0),
    0xC6: (4, 0),
    0xC7: (1, 1),
    0xC8: (2, 1),
    0xC9: (4, 1),
    0xD9: (1, 0),
    0xDA: (2, 0),
    0xDB: (4, 0),
}
"""The marks that a length follows: its bytes, and those after it that it does not count."""


def has_more_containers(data: bytes, most: int) -> bool:
    if len(data) - len(data.translate(None, _OPENERS)) <= most:  # text and numbers hold such bytes too
        return False
    return _has_more((mark for mark in _marks(data) if mark in _OPENERS), most)


def has_more_items(data: bytes, most: int) -> bool:
    """Of any kind: a long text or a stretch of bytes is one."""
    return len(data) > most and _has_more(_marks(data), most)


def has_more_json_items(text: str, most: int) -> bool:
    """Each item follows a comma or a bracket that stands outside any string."""
    text = text.replace("\\\\", "").replace('\\"', "")  # now each quote begins or ends a string
    pieces = text.split('"', 4 * most)  # an item has two strings at the most: its key and its value
    if len(pieces) > 4 * most:
        return True
    outside = "".join(pieces[::2])
    return sum(map(outside.count, ",[{")) > most


def _marks(data: bytes) -> Iterator[int]:
    """The first byte of each item."""
    place = 0
    while place < len(data):
        mark = data[place]
        place = place + 1
        yield mark
        if mark in _SIZED:
            width, more = _SIZED[mark]
            place += width + more + int.from_bytes(data[place : place + width], "big")
        else:
            place += _SKIPPED.get(mark, 0)


def _has_more(marks: Iterator[int], most: int) -> bool:
    return next(islice(marks, most, None), None) is not None

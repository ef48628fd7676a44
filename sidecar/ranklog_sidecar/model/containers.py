"""Counts the lists and dicts in MessagePack without making them: each takes one byte there, and sixty in memory."""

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
    place = count = 0
    while place < len(data) and count <= most:
        mark, place = data[place], place + 1
        count += mark in _OPENERS
        if mark in _SIZED:
            width, more = _SIZED[mark]
            place += width + more + int.from_bytes(data[place : place + width], "big")
        else:
            place += _SKIPPED.get(mark, 0)
    return count > most

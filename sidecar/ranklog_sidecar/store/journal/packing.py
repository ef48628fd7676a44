"""A block as bytes. Each line is compressed apart, so that one key is read without the others."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from ...model.columns.block import HEAD, Block, Floats
from .shelves import Extent

_LEAST_FOR_LINES = 64
"""The lines of a shorter block are too short to compress apart."""
_LONGEST = 4096
_ALWAYS_SHORT_ENOUGH = 16
_MOST_NUMBERS = 2**21
"""No block is written that passes these. A snapshot may come from anywhere, and claim any size."""

_decode = msgspec.msgpack.Decoder(tuple[bytes | list[bytes], bytes | None]).decode


def pack(block: Block) -> bytes:
    matrix = np.ascontiguousarray(block.matrix, "<f8")
    whole = None if block.whole is None else np.packbits(block.whole, axis=1).tobytes()
    compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
    lines: bytes | list[bytes]
    if len(block) >= _LEAST_FOR_LINES:
        lines = [compress(line) for line in _planes(matrix)]
    elif matrix.size <= _MOST_NUMBERS:
        lines = min(matrix.tobytes(), compress(_planes(matrix.reshape(1, -1))[0]), key=len)
    else:
        lines = matrix.tobytes()
    return msgspec.msgpack.encode((lines, whole and compress(whole)))


def _planes(matrix: Floats) -> NDArray[np.uint8]:
    """Each line's first bytes, then its second, and so on: signs and exponents repeat, and a float32 ends in zeros."""
    return np.ascontiguousarray(matrix.view(np.uint8).reshape(len(matrix), -1, 8).transpose(0, 2, 1))


def _of_planes(planes: bytes, count: int) -> Floats:
    lines = np.frombuffer(planes, np.uint8).reshape(-1, 8, count).transpose(0, 2, 1)
    return np.ascontiguousarray(lines).view("<f8").reshape(-1, count)


def unpack(extent: Extent, data: bytes, only: Sequence[str] | None) -> Block:
    """With `only`, the block has those of its keys alone. Raises ValueError for damaged bytes."""
    lines, flags = _decode(data)
    keys = extent.keys
    count = extent.length
    height = len(keys) + len(extent.axes)
    picked = None if only is None else [extent.lines[key] for key in only if key in extent.lines]
    wanted = range(HEAD + height) if picked is None else [*range(HEAD), *(HEAD + index for index in picked)]
    try:
        matrix = _matrix(extent, lines, wanted)
        whole = None
        if flags is not None:
            bits = np.frombuffer(_checked(zstandard.decompress, flags, height * -(-count // 8)), np.uint8)
            whole = np.unpackbits(bits.reshape(height, -1), axis=1, count=count).view(np.bool_)
    except (zstandard.ZstdError, IndexError) as error:
        raise ValueError(str(error)) from error
    if picked is None:
        return Block(extent.owner, keys, matrix, whole, extent.axes)
    picked_keys = tuple(keys[index] for index in picked)
    return Block(extent.owner, picked_keys, matrix, None if whole is None else whole[picked])


def unpack_pair(extent: Extent, data: bytes, key: str) -> Floats:
    """The first line, and one key's."""
    try:
        return _matrix(extent, _decode(data)[0], [0, HEAD + extent.lines[key]])
    except (zstandard.ZstdError, LookupError) as error:
        raise ValueError(str(error)) from error


def _matrix(extent: Extent, lines: bytes | list[bytes], wanted: Sequence[int]) -> Floats:
    height = HEAD + len(extent.keys) + len(extent.axes)
    count = extent.length
    if not 0 < count <= _LONGEST or (count > _ALWAYS_SHORT_ENOUGH and count * height > _MOST_NUMBERS):
        raise ValueError(f"it claims {count:,} items of {height:,} numbers")
    matrix = _expanded(lines, height, count, wanted)
    order = matrix[0]
    if not extent.keys or (order[0], order[-1]) != (extent.first, extent.last) or not (order[1:] >= order[:-1]).all():
        raise ValueError("it does not hold what its extent says")
    return matrix


def _expanded(lines: bytes | list[bytes], height: int, count: int, wanted: Sequence[int]) -> Floats:
    if isinstance(lines, list):
        expand = zstandard.ZstdDecompressor().decompress
        return _of_planes(b"".join([_checked(expand, lines[line], 8 * count) for line in wanted]), count)
    if len(lines) < 8 * height * count <= 8 * _MOST_NUMBERS:
        numbers = _of_planes(_checked(zstandard.decompress, lines, 8 * height * count), height * count)
    else:
        numbers = np.frombuffer(lines, "<f8")
    matrix = numbers.reshape(height, count)
    return matrix if isinstance(wanted, range) else matrix[list(wanted)]


def _checked(expand: Callable[[Any], bytes], frame: bytes, size: int) -> bytes:
    if zstandard.frame_content_size(frame) != size:
        raise ValueError("a column has the wrong size")
    return expand(frame)

"""Reads many records of the same shape at once, with no Python object for any of their values.

A training loop's records differ only in the bytes of their numbers. So one is decoded, and the others are compared
with it.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranklog._contract import records
from ranklog._contract.protocol import UNDECODABLE
from ranklog._contract.records import Values

from . import items
from .block import EXACT, HEAD, Block, merged

_TYPES = {
    0xCB: ">f8", 0xCC: "u1", 0xCD: ">u2", 0xCE: ">u4", 0xCF: ">u8", 0xD0: "i1", 0xD1: ">i2", 0xD2: ">i4", 0xD3: ">i8",
}  # fmt: skip
"""By MessagePack's mark. A small integer has none, and is its own byte."""
_TRIES = 4

_encode = records.encode


class Parsed(NamedTuple):
    """One writer's records with the same keys."""

    block: Block
    counted: bool


class _Shape:
    """Where a record's numbers are, and the bytes around them."""

    def __init__(self, record: Values) -> None:
        self.keys = tuple(record.data)
        self.counted = record.counted
        self._bytes = bytearray(_encode([None] * 8)[:1] + _encode(1))
        self._fixed = bytearray(b"\xff\xff")
        serial, time, step, weight = map(self._add_number, (record.serial, record.time, record.step, record.weight))
        self._add_fixed(_encode(record.data)[: 1 if len(self.keys) < 16 else 3])
        self._fields = [step, serial, time, weight]
        for key, value in record.data.items():
            self._add_fixed(_encode(key))
            self._fields.append(self._add_number(value))
        self._add_fixed(_encode(record.counted) + _encode(None))
        whole = np.array([[kind != ">f8"] for _, kind in self._fields[HEAD:]])
        self._whole = whole if whole.any() else None
        self._any_float = np.concatenate([np.zeros((HEAD, 1), np.bool_), ~whole])
        self._least = np.array([[1 - EXACT, 0, 0, 0] + [1 - EXACT] * len(whole)], np.float64).T
        self._most = np.array([[EXACT - 1, EXACT - 1, 1e11, 1e300] + [EXACT - 1] * len(whole)]).T
        places, kinds = zip(*self._fields, strict=True)
        names = [str(number) for number in range(len(places))]
        self._type = np.dtype({"names": names, "formats": kinds, "offsets": places, "itemsize": len(self._bytes)})
        self._mask = np.frombuffer(self._fixed, np.uint8)
        self._pattern = np.frombuffer(self._bytes, np.uint8) & self._mask
        self._floats = np.dtype([(name, np.float64) for name in names])

    def read(self, writer: int, data: NDArray[np.uint8]) -> tuple[Block, NDArray[np.bool_] | None]:
        """The records that have this shape and whose numbers are valid, and which those are unless it is all."""
        around = data & self._mask
        matrix = data.reshape(-1).view(self._type).astype(self._floats).view(np.float64).reshape(len(data), -1).T
        is_valid = (matrix >= self._least) & (matrix <= self._most) | self._any_float
        fits = None
        if around.tobytes() != self._pattern.tobytes() * len(data) or not is_valid.all():
            fits = (around == self._pattern).all(axis=1) & is_valid.all(axis=0)
            matrix = matrix[:, fits]
        whole = None if self._whole is None else np.repeat(self._whole, matrix.shape[1], axis=1)
        return Block(writer, self.keys, matrix, whole), fits

    def _add_fixed(self, data: bytes) -> None:
        self._bytes += data
        self._fixed += b"\xff" * len(data)

    def _add_number(self, number: Any) -> tuple[int, str]:
        data = _encode(number)
        self._bytes += data
        if len(data) > 1:  # a byte for the type, and then the number
            self._fixed += b"\xff" + bytes(len(data) - 1)
            return len(self._bytes) - len(data) + 1, _TYPES[data[0]]
        # A small integer keeps its first bit if it is positive, and its first three if it is negative.
        self._fixed += b"\x80" if number >= 0 else b"\xe0"
        return len(self._bytes) - 1, "i1"


def parse(writer: int, payloads: Sequence[bytes], least: int) -> tuple[list[Parsed], list[bytes]]:
    """Blocks of at least so many records, and the other records in their order."""
    sizes = set(map(len, payloads))
    if len(sizes) == 1 and (whole := _as_one_block(writer, payloads)) and len(whole.block) >= least:
        return [whole], []
    lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
    found: defaultdict[tuple[tuple[str, ...], bool], list[tuple[Block, NDArray[np.intp]]]] = defaultdict(list)
    if 2 * len(sizes) <= len(payloads):
        for length in sizes:
            for shape, block, places in _by_shape(writer, payloads, np.flatnonzero(lengths == length), length):
                found[shape.keys, shape.counted].append((block, places))
    parsed = []
    left = np.ones(len(payloads), np.bool_)
    for (_, counted), parts in found.items():
        block = merged([block for block, _ in parts], by_serial=True)
        if len(block) >= least:
            for _, places in parts:
                left[places] = False
            parsed.append(Parsed(block, counted))
    return parsed, [payloads[place] for place in np.flatnonzero(left).tolist()]


def _as_one_block(writer: int, payloads: Sequence[bytes]) -> Parsed | None:
    """Records of one length. Nearly always they all have one shape."""
    shape = _shape_of(payloads[0])
    if shape is None:
        return None
    block, fits = shape.read(writer, np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1))
    return Parsed(merged([block], by_serial=True), shape.counted) if fits is None else None


def _by_shape(
    writer: int, payloads: Sequence[bytes], places: NDArray[np.intp], length: int
) -> Iterator[tuple[_Shape, Block, NDArray[np.intp]]]:
    data = None
    for _ in range(_TRIES):
        if not len(places) or (shape := _shape_of(payloads[places[0]])) is None:
            return
        if data is None:
            joined = b"".join(payloads if len(places) == len(payloads) else map(payloads.__getitem__, places.tolist()))
            data = np.frombuffer(joined, np.uint8).reshape(-1, length)
        block, fits = shape.read(writer, data)
        if fits is None:
            yield shape, block, places
            return
        if len(block):
            yield shape, block, places[fits]
        fits[0] = True
        data = data[~fits]
        places = places[~fits]


def _shape_of(payload: bytes) -> _Shape | None:
    try:
        record = records.decode(payload)
    except UNDECODABLE:
        return None
    if type(record) is not Values or record.axes or not 0 < len(record.data) < 2**16:
        return None
    if not items.fit(record.data.values()):
        return None
    if _encode(record) != payload:  # its weight was given as an integer
        record.weight = int(record.weight) if record.weight < EXACT else record.weight
        if _encode(record) != payload:
            return None
    numbers: Any = record.serial, record.step, record.weight, *record.data.values()
    stand_ins = [0.0 if type(number) is float else _written_like(number) for number in numbers]
    return _shape_with(record.counted, tuple(record.data), *stand_ins)


def _written_like(integer: int) -> int:
    """The integer nearest to zero of those that MessagePack writes with the same mark."""
    if integer >= 0:
        return next(least for least in (2**32, 2**16, 2**8, 2**7, 0) if integer >= least)
    return next(most for most in (-(2**31) - 1, -(2**15) - 1, -(2**7) - 1, -33, -1) if integer <= most)


@functools.lru_cache(maxsize=256, typed=True)
def _shape_with(counted: bool, keys: tuple[str, ...], serial: int, step: int, weight: float, *values: float) -> _Shape:
    data: dict[str, Any] = dict(zip(keys, values, strict=True))
    return _Shape(Values(serial=serial, time=0.0, step=step, weight=weight, data=data, counted=counted))

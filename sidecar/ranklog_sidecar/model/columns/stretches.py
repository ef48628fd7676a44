"""Calls of one writer that follow each other and have the same keys, as a run of whole rows places them together."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs

from ranklog._contract.records import Values

from ..reduce import OWN_COUNT
from . import items
from .block import HEAD, Block, Floats


class Stretch(Struct):
    """Its block has the steps that the writer gave, which rise with the serial numbers."""

    block: Block
    counted: bool

    @classmethod
    def from_bytes(cls, writer: int, keys: tuple[str, ...], counted: bool, numbers: bytes, whole: bytes) -> "Stretch":
        matrix = np.frombuffer(numbers, "<f8").reshape(HEAD + len(keys), -1)
        flags = np.frombuffer(whole, np.bool_).reshape(len(keys), matrix.shape[1]) if whole else None
        return cls(Block(writer, keys, matrix, flags), counted)

    def as_bytes(self) -> tuple[bytes, bytes]:
        whole = b"" if self.block.whole is None else self.block.whole.tobytes()
        return self.block.matrix.astype("<f8").tobytes(), whole

    def __len__(self) -> int:
        return len(self.block)

    @property
    def serial(self) -> int:
        """Of its first call."""
        return int(self.block.serials[0])

    def calls(self) -> list[Values]:
        points: Iterable[Any] = items.points(self.block)
        return [Values(p.serial, p.time, p.step, p.weight, p.data, self.counted) for p in points]

    def cut(self, count: int) -> tuple["Stretch", "Stretch"]:
        parts = self.block.take(slice(count)), self.block.take(slice(count, None))
        return Stretch(parts[0], self.counted), Stretch(parts[1], self.counted)

    def count_before(self, serial: int) -> int:
        return int(np.searchsorted(self.block.serials, serial))

    def at(self, rows: Floats) -> Block:
        """Its points in these rows. Each keeps its own count, so that it can be moved."""
        block = self.block
        if not self.counted:
            return block
        matrix = np.concatenate([block.matrix, block.matrix[:1]])
        matrix[0] = rows
        flags = np.zeros((len(block.keys), len(block)), np.bool_) if block.whole is None else block.whole
        whole = np.concatenate([flags, np.ones((1, len(block)), np.bool_)])
        return structs.replace(block, matrix=matrix, whole=whole, axes=(OWN_COUNT,))


def in_call_order(stretches: Sequence[Stretch]) -> list[Stretch] | None:
    """None if their calls are mixed, or a stretch's steps go back."""
    ordered = sorted(stretches, key=lambda stretch: stretch.serial)
    serials = np.concatenate([stretch.block.serials for stretch in ordered])
    return ordered if (serials[1:] > serials[:-1]).all() else None


def rows_among(blocks: Sequence[Block], loose: Sequence[int], after: int, upto: int) -> Floats:
    rows: Floats = np.unique(np.concatenate([*(block.order for block in blocks), np.array(loose, np.float64)]))
    return rows[(rows > after) & (rows <= upto)]

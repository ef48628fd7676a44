"""Fingerprints of parameters: the sum of their bits, which any one flipped bit changes."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._contract.training import MOST_PRINTS, SAMPLE, Sync

_SAMPLED = 1024
_PIECES_A_LOOK = 16
_ELEMENTS_A_LOOK = {"cpu": 2**20, "cuda": 2**26}
"""About 0.2 ms of either. Any other device would have to be waited for."""


class Parameter(NamedTuple):
    """One that all replicas should have alike. It lives only for the length of a look."""

    name: str
    tensor: Any
    sync: Sync = "synchronised"


class Piece(NamedTuple):
    """What one print is taken of."""

    place: int
    """The parameter's, in the model's order."""
    piece: int


def can_print(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return is_plain and (tensor.is_cpu or tensor.is_cuda) and tensor.is_floating_point() and tensor.element_size() > 1


def samples(parameters: Sequence[Parameter]) -> list[Piece]:
    """Of every parameter, or of so many as one look holds, with all that the wrapper does not synchronise."""
    places = sorted(range(len(parameters)), key=lambda place: parameters[place].sync == "synchronised")
    return [Piece(place, SAMPLE) for place in places[: MOST_PRINTS - _PIECES_A_LOOK]]


def sweep(parameters: Sequence[Parameter], start: Piece) -> Iterator[Piece]:
    """The next pieces. Look after look, they cover every element of the model."""
    place, piece = start
    room = _piece_length(parameters[0].tensor)
    seen: set[Piece] = set()
    while room > 0 and len(seen) < _PIECES_A_LOOK:
        place %= len(parameters)
        tensor = parameters[place].tensor
        left = tensor.numel() - piece * _piece_length(tensor)
        if piece and left <= 0:
            place = place + 1
            piece = 0
            continue
        if (part := Piece(place, piece)) in seen:
            return
        seen.add(part)
        yield part
        room -= min(left, _piece_length(tensor))
        piece += 1


def of(tensor: Any, piece: int) -> Any:
    """A scalar on the tensor's device. Integers wrap around, so the order of the additions cannot matter."""
    torch = sys.modules["torch"]
    flat = tensor.detach().reshape(-1)
    if piece == SAMPLE:
        part = flat[:: flat.numel() // _SAMPLED | 1]
    else:
        part = flat[piece * _piece_length(tensor) : (piece + 1) * _piece_length(tensor)]
    kind = {2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return part.view(kind).sum(dtype=kind)


def _piece_length(tensor: Any) -> int:
    return _ELEMENTS_A_LOOK["cuda" if tensor.is_cuda else "cpu"]

"""Puts a number together from the ranks' parts of it, as `DTensor.full_tensor()` would have. No I/O."""

import math
from collections.abc import Iterable, Sequence

from ranklog._contract.records import Part


def one_of_each(parts: Sequence[Part]) -> list[int | float] | None:
    """None unless they make one whole. Where replicas hold the same part, the first stands."""
    if len({(part.combine, part.order, part.count) for part in parts}) != 1:
        return None
    found = {part.index: part.value for part in reversed(parts)}
    return [found[index] for index in sorted(found)] if found.keys() == set(range(parts[0].count)) else None


def norm(norms: Iterable[float], order: float) -> float:
    """The norm of a vector, from those of its pieces. Scaled, so that no power overflows."""
    sizes = [abs(float(each)) for each in norms]
    if any(map(math.isnan, sizes)):
        return math.nan
    if not 0 < (largest := max(sizes)) < math.inf:
        return largest
    try:
        return largest * math.pow(math.fsum(math.pow(size / largest, order) for size in sizes), 1 / order)
    except OverflowError:
        return math.inf

"""What a chart needs of a long line of numbers. `downsample` does the same for rows, without NumPy."""

import itertools

import numpy as np
from numpy.typing import NDArray

from .block import Floats

Places = NDArray[np.intp]


def within(xs: Floats, window: tuple[float, float] | None) -> Places:
    """In the order of x, and with one more at each end, so that the line reaches the chart's edges."""
    places = np.flatnonzero(np.isfinite(xs))
    places = places[np.argsort(xs[places], kind="stable")]
    if window is None:
        return places
    ordered = xs[places]
    return places[max(0, np.searchsorted(ordered, window[0], "right") - 1) : np.searchsorted(ordered, window[1]) + 1]


def notable(xs: Floats, lines: Floats, buckets: int) -> Places:
    """The ends, each line's extremes in so many equal stretches of x, and there the first value that is not finite."""
    if len(xs) <= 2 * buckets:
        return np.arange(len(xs))
    finite = np.isfinite(lines)
    lows, highs = np.where(finite, lines, np.inf), np.where(finite, lines, -np.inf)
    chosen = [0, len(xs) - 1]
    for start, end in itertools.pairwise([*_starts(xs, buckets).tolist(), len(xs)]):
        picks = (
            *lows[:2, start:end].argmin(axis=1),
            *highs[::2, start:end].argmax(axis=1),
            finite[0, start:end].argmin(),
        )
        chosen += [start + int(pick) for pick in picks]
    return np.unique(chosen)


def means(xs: Floats, values: Floats, buckets: int) -> list[tuple[float, float]]:
    """Of all finite values in each stretch. Smoothing the extremes alone would give every spike a long shadow."""
    finite = np.isfinite(values)
    xs, values = xs[finite], values[finite]
    if len(xs) > 2 * buckets:
        starts = _starts(xs, 2 * buckets)
        counts = np.diff(starts, append=len(xs))
        xs, values = np.add.reduceat(xs, starts) / counts, np.add.reduceat(values / np.repeat(counts, counts), starts)
    return list(zip(xs.tolist(), values.tolist(), strict=True))


def binned(edges: Floats, xs: Floats, values: Floats) -> list[float | None]:
    """The mean from each edge to the next, or None where there is no value. One NaN makes it NaN."""
    bins = np.maximum(np.searchsorted(edges, xs, "right") - 1, 0)
    counts = np.bincount(bins, minlength=len(edges)).tolist()
    sums = np.bincount(bins, values, minlength=len(edges)).tolist()
    return [total / count if count else None for total, count in zip(sums, counts, strict=True)]


def _starts(xs: Floats, buckets: int) -> Places:
    return np.unique(np.searchsorted(xs, np.linspace(xs[0], xs[-1], buckets, endpoint=False)))

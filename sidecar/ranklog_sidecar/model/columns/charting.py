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
    left, right = window
    start = max(0, np.searchsorted(ordered, left, "right") - 1)
    return places[start : np.searchsorted(ordered, right) + 1]


def notable(xs: Floats, lines: Floats, buckets: int) -> Places:
    """The ends, each line's extremes in so many equal stretches of x, and there the first value that is not finite."""
    if len(xs) <= 2 * buckets:
        return np.arange(len(xs))
    chosen = [0, len(xs) - 1]
    for start, end in itertools.pairwise([*_starts(xs, buckets).tolist(), len(xs)]):
        chosen += (start + extremes(lines[:, start:end])).tolist()
    return np.unique(chosen)


def extremes(lines: Floats) -> Places:
    """As `downsample.notable`, along the last axis. The lines are the values and, if there is a band, its two edges."""
    finite = np.isfinite(lines)
    if finite.all():
        lows = highs = lines
    else:
        lows = np.where(finite, lines, np.inf)
        highs = np.where(finite, lines, -np.inf)
    values_and_low_edge = lows[:2]
    values_and_high_edge = highs[::2]
    picks = [*values_and_low_edge.argmin(axis=-1), *values_and_high_edge.argmax(axis=-1)]
    if not finite[0].all():
        picks.append(finite[0].argmin(axis=-1))
    return np.array(picks)


def moving_average(values: Floats, weight: float) -> Floats:
    """Exponential, and corrected so that it does not begin at zero. Each result depends only on the values up to it."""
    sums = values * (1 - weight)
    reach = 1
    while reach < len(sums) and weight**reach > 0:  # each turn doubles how far back every sum goes
        sums[reach:] += sums[:-reach] * weight**reach
        reach *= 2
    averages: Floats = sums / -np.expm1(np.log(weight) * np.arange(1, len(sums) + 1))
    return averages


def smoothed(
    xs: Floats, values: Floats, weight: float, window: tuple[float, float] | None, buckets: int, drawn: list[float]
) -> list[tuple[float, float]]:
    """The moving average of all finite values, at its own extremes and at the x of each raw point that is `drawn`.

    It is taken before the curve is cut down, so neither the zoom nor the run's length can change it.
    """
    ordered = within(xs, None)
    ordered = ordered[np.isfinite(values[ordered])]
    xs = xs[ordered]
    averages = moving_average(values[ordered], weight)
    shown = within(xs, window)
    extremes = shown[notable(xs[shown], averages[None, shown], buckets)]
    beside_raw = np.searchsorted(xs, drawn)
    chosen = np.union1d(extremes, beside_raw[beside_raw < len(xs)])
    return list(zip(xs[chosen].tolist(), averages[chosen].tolist(), strict=True))


def binned(edges: Floats, xs: Floats, values: Floats) -> list[float | None]:
    """The mean from each edge to the next, or None where there is no value. One NaN makes it NaN."""
    bins = np.maximum(np.searchsorted(edges, xs, "right") - 1, 0)
    counts = np.bincount(bins, minlength=len(edges)).tolist()
    sums = np.bincount(bins, values, minlength=len(edges)).tolist()
    return [total / count if count else None for total, count in zip(sums, counts, strict=True)]


def _starts(xs: Floats, buckets: int) -> Places:
    return np.unique(np.searchsorted(xs, np.linspace(xs[0], xs[-1], buckets, endpoint=False)))

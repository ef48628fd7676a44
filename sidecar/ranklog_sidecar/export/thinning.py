"""Shrinks a backlog that a throttling vendor would never take whole. The journal keeps everything."""

import math
from collections.abc import Sequence
from typing import Any

from ..model.downsample import notable
from ..store.journal import Entry


def thin(entries: Sequence[Entry], budget: int) -> list[Entry]:
    """Keep about `budget` values: of each dense series, every stretch's extremes and last value.

    Text, media and sparse series stay whole. So does the last entry, which carries the position.
    """
    series: dict[str, list[tuple[Any, int]]] = {}
    for index, entry in enumerate(entries):
        for key, value in entry.data.items():
            if isinstance(value, int | float):
                series.setdefault(key, []).append((value, index))
    stretches = max(1, budget // (3 * max(1, len(series))))
    dropped: set[tuple[str, int]] = set()
    for key, points in series.items():
        if len(points) <= 3 * stretches:
            continue
        length = math.ceil(len(points) / stretches)
        for start in range(0, len(points), length):
            stretch = points[start : start + length]
            values = [value for value, _ in stretch]
            indexes = [index for _, index in stretch]
            kept = {indexes[place] for place in (*notable(values), -1)}
            dropped.update((key, index) for index in indexes if index not in kept)
    thinned = (
        entry._replace(data={key: value for key, value in entry.data.items() if (key, index) not in dropped})
        for index, entry in enumerate(entries)
    )
    return [entry for entry in thinned if entry.data or entry.number == entries[-1].number]

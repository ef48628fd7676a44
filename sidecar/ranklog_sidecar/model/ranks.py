"""Sets of ranks, in words."""

import itertools
from collections.abc import Iterable


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2, 5"."""
    ordered = sorted(ranks)
    runs = [[rank for _, rank in run] for _, run in itertools.groupby(enumerate(ordered), lambda p: p[1] - p[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = f" and {sum(map(len, runs[8:]))} more" if len(runs) > 8 else ""
    return f"rank{'s' * (len(ordered) > 1)} {', '.join(parts[:8])}{more}"

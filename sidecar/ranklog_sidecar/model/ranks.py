"""Sets of ranks, in words."""

from collections.abc import Iterable

_MOST_RANGES = 8


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2, 5"."""
    runs = _runs(ranks)
    more = f" and {sum(map(len, runs[_MOST_RANGES:]))} more" if runs[_MOST_RANGES:] else ""
    return f"{_noun(runs)} {', '.join(map(_range, runs[:_MOST_RANGES]))}{more}"


def spell_ranks(ranks: Iterable[int]) -> str:
    """For the subject of a sentence, such as "ranks 0, 2 and 3"."""
    runs = []
    for run in _runs(ranks):
        if len(run) > 2:
            runs.append(run)
        else:  # too short to be written as a range
            runs += [[rank] for rank in run]
    *parts, last = map(_range, runs)
    if runs[_MOST_RANGES:]:
        parts = parts[:_MOST_RANGES]
        last = f"{sum(map(len, runs[_MOST_RANGES:]))} more"
    if not parts:
        return f"{_noun(runs)} {last}"
    return f"{_noun(runs)} {', '.join(parts)} and {last}"


def _runs(ranks: Iterable[int]) -> list[list[int]]:
    """Split the ranks into runs of consecutive numbers."""
    runs: list[list[int]] = []
    previous = None
    for rank in sorted(ranks):
        if previous != rank - 1:
            runs.append([])
        runs[-1].append(rank)
        previous = rank
    return runs


def _range(run: list[int]) -> str:
    return f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])


def _noun(runs: list[list[int]]) -> str:
    return "ranks" if sum(map(len, runs)) > 1 else "rank"

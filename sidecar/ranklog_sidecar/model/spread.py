"""What a backend gets beside a row, so that the mean does not hide the ranks. No I/O."""

from collections.abc import Mapping, Sequence

from ranklog._contract.records import Part, Reducer, RowValue

from .reduce import Contribution, aggregate, by_rank, same

MOST_CURVES = 8
"""With more ranks than this, only the lowest and the highest of their values are sent."""


def own_values(contributions: Sequence[Contribution], reducer: Reducer) -> dict[int, RowValue]:
    """By rank."""
    values = {each.source.rank: each.value for each in contributions if not isinstance(each.value, Part)}
    if len(values) == len(contributions):  # no rank has helpers, as nearly always
        return values
    return {rank: own.value for rank, own in by_rank(contributions, reducer).items()}


def differ(ranks: Mapping[int, RowValue]) -> bool:
    first, *others = ranks.values()
    return not all(same(value, first) for value in others)


def each_rank(key: str, ranks: Mapping[int, RowValue]) -> dict[str, RowValue]:
    return {name_of_rank(key, rank): value for rank, value in ranks.items()}


def name_of_rank(key: str, rank: int) -> str:
    return f"{key}/rank{rank}"


def names_of_extremes(key: str) -> list[str]:
    """Not KEY/min and KEY/max, which scripts log themselves."""
    return [f"{key}/rank_min", f"{key}/rank_max"]


def extremes(key: str, ranks: Mapping[int, RowValue]) -> dict[str, RowValue]:
    values = aggregate(ranks.values(), "min"), aggregate(ranks.values(), "max")
    return {name: value for name, value in zip(names_of_extremes(key), values, strict=True) if value is not None}

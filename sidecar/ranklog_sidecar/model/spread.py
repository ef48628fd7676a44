"""What a backend gets beside a row, so that the mean does not hide the ranks. No I/O."""

from collections.abc import Mapping

from ranklog._contract.records import RowValue

from .reduce import Reduced, aggregate, same

MOST_CURVES = 8
"""With more ranks than this, only the lowest and the highest of their values are sent."""


def differ(ranks: Mapping[int, Reduced]) -> bool:
    """Media does not count, since its row keeps every rank's."""
    values = [own.value for own in ranks.values() if not isinstance(own.value, list)]
    return not all(same(value, values[0]) for value in values)


def each_rank(key: str, ranks: Mapping[int, Reduced]) -> dict[str, RowValue]:
    return {f"{key}/rank{rank}": own.value for rank, own in ranks.items()}


def extremes(key: str, ranks: Mapping[int, Reduced]) -> dict[str, RowValue]:
    """Not KEY/min and KEY/max, which scripts log themselves."""
    values = [own.value for own in ranks.values()]
    found = {f"{key}/rank_min": aggregate(values, "min"), f"{key}/rank_max": aggregate(values, "max")}
    return {name: value for name, value in found.items() if value is not None}

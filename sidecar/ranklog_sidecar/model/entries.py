"""Makes the export log's entries from the values that closed together at one step."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ranklog._contract.records import RowValue

from .reduce import Origin, Point, Rules, contributions_by_key, reduce

_ENTRY_BYTES = 1_000_000  # W&B skips a row over 10 MB, and JSON can make text six times longer

Numbers = dict[str, int | float]


def by_step_metric(
    step: int,
    closing: Sequence[str],
    data: dict[str, RowValue],
    points_at: Callable[[int], Sequence[Point]],
    sources: Mapping[int, Origin],
    rules: Rules,
) -> Iterator[tuple[list[str], Numbers]]:
    """Group a step's keys by the value that their step metric had at their call, where `data` does not hold that."""
    points = sorted(points_at(step), key=lambda p: (-sources[p.writer].attempt, sources[p.writer].rank, -p.serial))
    rest: list[str] = []
    groups: dict[tuple[str, int], list[str]] = {}
    for key in closing:
        axis = rules.axes[key]
        steps = (point.step_of(axis) for point in points if key in point.data) if axis else ()
        at = next((each for each in steps if each is not None), None)
        if axis is None or at is None or (at == step and axis in data):
            rest.append(key)
        else:
            groups.setdefault((axis, at), []).append(key)
    yield rest, {}
    for (axis, at), keys in groups.items():
        contributions = contributions_by_key(points_at(at), sources, [axis]).get(axis)
        row = reduce(contributions, rules[axis].reduce) if contributions else None
        yield keys, {axis: row.value} if row and isinstance(row.value, int | float) else {}


def split(data: dict[str, RowValue]) -> Iterator[dict[str, RowValue]]:
    part: dict[str, RowValue] = {}
    size = 0
    for key, value in data.items():
        if size > _ENTRY_BYTES:
            yield part
            part = {}
            size = 0
        part[key] = value
        size += len(key) + (4 if isinstance(value, int | float) else len(str(value)))
    if part:
        yield part

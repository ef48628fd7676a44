"""A run's history as a table. It travels as arrays, so no Python object is made for a number."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from .._base import optional
from .._contract.queries import ReadColumn
from .._contract.views import ColumnPage
from .._link.link import Link

_LARGEST_EXACT = 2**53
"""Up to here, a float holds every integer."""


class _Column(NamedTuple):
    """One key's values, as NumPy arrays."""

    steps: Any
    values: Any


class History:
    """Some keys of one run. It is read when it is turned into a table."""

    def __init__(self, link: Link, run: str, keys: Sequence[str], ranks: Sequence[int] | None) -> None:
        self._link = link
        self._run = run
        self._keys = keys
        self._ranks = ranks

    def to_pandas(self) -> Any:
        """`step`, then `rank` if it is per rank, then a column for each key. A step that lacks a key has NaN."""
        pandas = optional.load("pandas", "pandas")
        numpy = optional.load("numpy", "pandas")
        columns = {}
        for name, values, gaps in self._table(numpy):
            if gaps is not None and values.dtype == "int64" and abs(values).max() > _LARGEST_EXACT:
                columns[name] = pandas.arrays.IntegerArray(values, gaps)
            else:
                columns[name] = values if gaps is None else numpy.where(gaps, numpy.nan, values)
        return pandas.DataFrame(columns, copy=False)

    def to_arrow(self) -> Any:
        """The same, with null for a step that lacks a key. A key that has any text is all text."""
        arrow = optional.load("pyarrow", "arrow")
        columns = {}
        for name, values, gaps in self._table(optional.load("numpy", "arrow")):
            if values.dtype == object:
                values[:] = [each if isinstance(each, str) else json.dumps(each) for each in values]
            columns[name] = arrow.array(values, mask=gaps)
        return arrow.table(columns)

    def _table(self, numpy: Any) -> Iterator[tuple[str, Any, Any]]:
        """Each column's name, its values, and where it has none. The rows go by rank, and then by step."""
        ranks: Sequence[int | None] = [None] if self._ranks is None else self._ranks
        found = [[self._read(numpy, key, rank) for key in self._keys] for rank in ranks]
        steps = [_union(numpy, [column.steps for column in own]) for own in found]
        yield "step", numpy.concatenate(steps), None
        if self._ranks is not None:
            yield "rank", numpy.repeat(self._ranks, list(map(len, steps))), None
        for number, key in enumerate(self._keys):
            name = f"logged/{key}" if key == "step" or (key == "rank" and self._ranks is not None) else key
            values = numpy.concatenate([own[number].values for own in found])
            if len(values) == sum(map(len, steps)):
                yield name, values, None
                continue
            has = numpy.concatenate([numpy.isin(all, own[number].steps) for all, own in zip(steps, found, strict=True)])
            spread = numpy.zeros(len(has), values.dtype)
            spread[has] = values
            yield name, spread, ~has

    def _read(self, numpy: Any, key: str, rank: int | None) -> _Column:
        pages = [self._link.ask(ReadColumn(self._run, key, rank), ColumnPage)]
        while pages[-1].after is not None:
            pages.append(self._link.ask(ReadColumn(self._run, key, rank, pages[-1].after), ColumnPage))
        steps = numpy.frombuffer(b"".join(page.steps for page in pages), "<i8")
        return _Column(steps, numpy.concatenate([_values(numpy, page) for page in pages]))


def _values(numpy: Any, page: ColumnPage) -> Any:
    values = numpy.frombuffer(page.values, "<f8")
    if page.are_whole and all(isinstance(each, int) and abs(each) < 2**63 for each in page.others.values()):
        values = numpy.nan_to_num(values).astype("int64")
    elif page.others:
        values = values.astype(object)
    for place, value in page.others.items():
        values[place] = msgspec.to_builtins(value)
    return values


def _union(numpy: Any, steps: Sequence[Any]) -> Any:
    if steps and all(numpy.array_equal(steps[0], each) for each in steps[1:]):
        return steps[0]
    return numpy.unique(numpy.concatenate([numpy.zeros(0, "int64"), *steps]))

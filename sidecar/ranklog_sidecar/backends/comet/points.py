"""The points of an entry, each with the name, step, epoch and context that an intercepted script gave it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ranklog._backends.comet import NONE, REPEATS, beside
from ranklog._contract.records import BESIDE

from ...store.journal import Entry

_EPOCH = "_epoch"
"""Up to format 3, a journal held one epoch for all of a step's keys."""
_OF_A_RANK = re.compile(r"(.+)(/rank(?:\d+|_min|_max))")
_CONTEXT = beside("", "context=").removesuffix(":")


class MetricPoint(NamedTuple):
    """One value of a metric."""

    name: str
    value: Any
    step: Any
    epoch: Any = None
    context: str | None = None
    time: Any = None
    """None for that of its row."""


def of_native(entry: Entry) -> Iterator[MetricPoint]:
    return (MetricPoint(key, value, entry.step) for key, value in entry.data.items() if not isinstance(value, list))


def of_intercepted(entry: Entry) -> Iterator[MetricPoint]:
    data = entry.data
    named = (key.removeprefix(_CONTEXT).partition(":") for key in data if key.startswith(_CONTEXT))
    contexts = {key: context for context, _, key in named}
    for key, value in data.items():
        if isinstance(value, list) or key == _EPOCH or key.startswith(BESIDE):
            continue
        of_a_rank = _OF_A_RANK.fullmatch(key)
        own, rank = of_a_rank.groups() if of_a_rank and of_a_rank[1] in data else (key, "")
        step = data.get(beside(own, "step"))
        epoch = data.get(beside(own, "epoch"), (entry.axes or data).get(_EPOCH))
        name = own if step is None else own.removesuffix(REPEATS)
        if context := contexts.get(own):
            name = name.removeprefix(f"{context}_")
        yield MetricPoint(
            name=name + rank,
            value=value,
            step=_given(entry.step if step is None else step),
            epoch=_given(epoch),
            context=context,
            time=data.get(beside(own, "time")),
        )


def _given(number: Any) -> Any:
    return None if number == NONE else number

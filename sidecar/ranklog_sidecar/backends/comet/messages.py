"""A journal's data as the SDK's messages, within Comet's limits."""

import json
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from comet_ml.messages import MetricMessage, ParameterMessage, StandardOutputMessage

from ranklog._backends.comet import CONTEXT
from ranklog._base import shorten
from ranklog._base.nesting import dotted
from ranklog._contract.records import Console, System

from ...model.jsonable import plain
from ...store.journal import Entry, Observation
from ..interface import AlertMessage, Description, Target
from . import assets, points
from .assets import Asset
from .points import MetricPoint

_LONGEST_NAME = 100
LONGEST_TEXT = 1000
_SYSTEM_NAMES = {"cpu_percent": "cpu.percent.avg", "memory_percent": "ram.percent.used", "memory_bytes": "ram.used"}
_GPU_NAMES = {
    "percent": "gpu_utilization",
    "memory_bytes": "used_memory",
    "watts": "power_usage",
    "celsius": "temperature",
}


def metrics(target: Target, entries: Sequence[Entry]) -> Iterator[Any]:
    if target.spec.written_for != "comet":
        return (_metric(point, entry.time) for entry in entries for point in points.of_native(entry))
    found = (_metric(point, entry.time) for entry in entries for point in points.of_intercepted(entry))
    return iter(sorted(found, key=operator.attrgetter("local_timestamp")))  # as the script logged them


def _metric(point: MetricPoint, time: float) -> Any:
    when = point.time if type(point.time) is float and math.isfinite(point.time) else time
    message = MetricMessage(context=point.context, timestamp=int(when * 1000))
    message.set_metric(_name(point.name), as_value(point.value), step=point.step, epoch=point.epoch)
    return message


def shown_name(message: Any) -> str:
    """Comet puts a metric's context before its name."""
    return "_".join(filter(None, (message.context, message.metric["metricName"])))


def media(target: Target, entry: Entry) -> Iterator[tuple[str, Asset]]:
    """Each with its key."""
    for key, value in entry.data.items():
        if isinstance(value, list):
            for number, asset in enumerate(assets.of_media(target, key, entry.step, value)):
                yield key, asset._replace(origin=f"{entry.number}/{entry.time}/{key}/{number}")


def is_cut(value: Any) -> bool:
    return isinstance(value, str) and len(value) > LONGEST_TEXT


def lines(target: Target, observations: Sequence[Observation]) -> Iterator[Any]:
    for number, rank, _, record in observations:
        if isinstance(record, Console):
            prefix = "" if rank == 0 and target.spec.written_for == "comet" else f"[rank {rank}] "
            # An older SDK orders the lines by their messages' ids.
            yield StandardOutputMessage(output=f"{prefix}{record.text}\n", stderr=record.stderr, message_id=number)


def samples(observations: Sequence[Observation]) -> Iterator[Any]:
    for _, _, host, record in observations:
        if isinstance(record, System):
            for name, value in record.data.items():
                device, _, figure = name.rpartition(".")
                theirs = _GPU_NAMES.get(figure) if device.startswith("gpu.") else _SYSTEM_NAMES.get(name)
                if theirs is None:  # Comet has no panel for it
                    continue
                key = f"{device}.{theirs}" if device else theirs
                yield _metric(MetricPoint(f"{host}.sys.{key}", value, step=None), record.time)


def parameters(description: Description) -> Iterator[tuple[str, Any]]:
    """Each key with its message. A list that an intercepted script's SDK has made stays one."""
    contexts = description.details.get(CONTEXT, {})
    for key, value in dotted(description.config, dot="|"):  # the SDK's own separator
        context = contexts.get(key)
        is_as_made = value is None or (isinstance(value, list) and description.spec.written_for == "comet")
        name = key.removeprefix(f"{context}_") if context else key
        message = ParameterMessage(context=context)
        message.set_param(_name(name), plain(value) if is_as_made else as_value(value), source="manual")
        yield key, message


def other_for(news: AlertMessage) -> tuple[str, str]:
    """An intercepted script's tags and assets stay its own, so there an alert goes under *Other*."""
    return f"ranklog/{news.kind}", news.text[:LONGEST_TEXT]


def others(description: Description) -> dict[str, Any]:
    """Comet shows each metric's last value by itself, and has no group, notes or job type."""
    spec = description.spec
    given = {"Name": spec.name, "ranklog/id": spec.id, "group": spec.group, "notes": spec.notes}
    given["job_type"] = spec.job_type
    named = {name: value for name, value in given.items() if value}
    values = description.summary | named
    return {_name(key): None if value is None else as_value(value) for key, value in values.items()}


def _name(key: str) -> str:
    """Comet cuts long names, and two that it cut would become one."""
    return shorten(key, _LONGEST_NAME)


def as_value(value: Any) -> Any:
    value = plain(value)
    if value is None or isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return value[:LONGEST_TEXT] if isinstance(value, str) else value

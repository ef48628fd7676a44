"""A journal's data as the SDK's messages, within Comet's limits."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from comet_ml.messages import MetricMessage, ParameterMessage, StandardOutputMessage

from ranklog._backends.comet import EPOCH
from ranklog._base import shorten
from ranklog._base.nesting import dotted
from ranklog._contract.records import Console, System

from ...model.jsonable import plain
from ...store.journal import Entry, Note
from ..interface import Description, Target
from . import assets
from .assets import Asset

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
    has_epochs = target.spec.written_for == "comet"
    for entry in entries:
        epoch = (entry.axes or entry.data).get(EPOCH) if has_epochs else None
        for key, value in entry.data.items():
            if not isinstance(value, list) and not (has_epochs and key == EPOCH):
                yield _metric(key, value, entry.time, entry.step, epoch)


def _metric(key: str, value: Any, time: float, step: int | None = None, epoch: Any = None) -> Any:
    message = MetricMessage(timestamp=int(time * 1000))
    message.set_metric(_name(key), as_value(value), step=step, epoch=epoch)
    return message


def media(target: Target, entry: Entry) -> Iterator[tuple[str, Asset]]:
    """Each with its key."""
    for key, value in entry.data.items():
        if isinstance(value, list):
            for number, asset in enumerate(assets.of_media(target, key, entry.step, value)):
                yield key, asset._replace(origin=f"{entry.number}/{entry.time}/{key}/{number}")


def is_cut(value: Any) -> bool:
    return isinstance(value, str) and len(value) > LONGEST_TEXT


def lines(notes: Sequence[Note]) -> Iterator[Any]:
    for _, rank, _, record in notes:
        if isinstance(record, Console):
            yield StandardOutputMessage(output=f"[rank {rank}] {record.text}\n", stderr=record.stderr)


def samples(notes: Sequence[Note]) -> Iterator[Any]:
    for _, _, host, record in notes:
        for name, value in record.data.items() if isinstance(record, System) else ():
            device, _, figure = name.rpartition(".")
            key = f"{device}.{_GPU_NAMES.get(figure, figure)}" if device else _SYSTEM_NAMES.get(name, name)
            yield _metric(f"{host}.sys.{key}", value, record.time)


def parameters(config: dict[str, Any]) -> Iterator[Any]:
    for key, value in dotted(config, dot="|"):  # the SDK's own separator
        message = ParameterMessage()
        message.set_param(_name(key), as_value(value), source="manual")
        yield message


def others(description: Description) -> dict[str, Any]:
    """Comet shows each metric's last value by itself, and has no group, notes or job type."""
    spec = description.spec
    given = {"Name": spec.name, "ranklog/id": spec.id, "group": spec.group, "notes": spec.notes}
    given["job_type"] = spec.job_type
    named = {name: value for name, value in given.items() if value}
    return {_name(key): as_value(value) for key, value in (description.summary | named).items()}


def _name(key: str) -> str:
    """Comet cuts long names, and two that it cut would become one."""
    return shorten(key, _LONGEST_NAME)


def as_value(value: Any) -> Any:
    value = plain(value)
    if value is None or isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return value[:LONGEST_TEXT] if isinstance(value, str) else value

"""Takes the records that change a run's config, labels and metrics."""

import json
from typing import Any

from wandb.proto import wandb_internal_pb2

from ..._base.masking import mask_settings
from ..._contract.records import Carried, Define
from ..._contract.step_metrics import Axes
from ..._run.handle import Run
from ..._run.member import Member

proto: Any = wandb_internal_pb2  # it picks its classes at run time

OWN = "_wandb"
"""Under this key of the config the SDK keeps its charts, class labels and the like."""
_AGGREGATES = "min", "max", "mean", "last", "first"


class SettingsSoFar:
    """What this process has said so far, since the SDK repeats all of it with each change."""

    def __init__(self) -> None:
        self.has_aggregates = False
        self._config: dict[tuple[str, ...], str] = {}
        self._carried: dict[str, str] = {}
        """The entries of which W&B shows something else than our own config holds."""
        self._labels: dict[str, Any] = {}
        self._metrics: dict[str, Any] = {}

    def begin_with(self, record: Any, config: dict[str, Any]) -> None:
        """Put what the run has of a `config` in the record that the SDK gets back. None of that is news later."""
        self._labels = _labels_of(record)
        self._config |= {(key,): json.dumps(value) for key, value in config.items()}
        record.ClearField("config")
        for key, value in config.items():
            record.config.update.add(key=key, value_json=json.dumps({"value": value}))

    def relabel(self, run: Run, record: Any) -> None:
        before = self._labels
        self._labels = _labels_of(record)
        for field, value in self._labels.items():
            if value != before.get(field):
                setattr(run, field, value)

    def configure(self, run: Run, member: Member, record: Any) -> None:
        changes = {}
        for path, text in _entries(record):
            if (before := self._config.get(path)) == text:
                continue
            value = json.loads(text)
            self._config[path] = text
            is_ours = len(path) == 1 and path[0] != OWN
            if is_ours:
                changes[path[0]] = value
            name = f"config/{'/'.join(path)}"
            shown = _merged(json.loads(self._carried.get(name) or before or "null"), value)
            if not (is_ours and _is_kept_as(member, value, shown)) or name in self._carried:
                self._carried[name] = json.dumps(shown)
                masked = json.dumps(mask_settings({path[-1]: shown})[path[-1]])
                carried = proto.Record()
                carried.config.update.add(nested_key=path, value_json=masked)
                carry(member, name, carried)
        if changes:
            run.config.update(changes)

    def define(self, member: Member, record: Any, axes: Axes) -> Axes:
        """Return the `axes` with this metric's change. They hold the step metrics that W&B adds to a row."""
        name = record.metric.name or record.metric.glob_name
        if name in self._metrics and not record.metric._control.overwrite:
            self._metrics[name].MergeFrom(record)
        else:
            self._metrics[name] = record
        carry(member, f"metric/{name}", self._metrics[name])
        metric = self._metrics[name].metric
        output = member.output
        patterns = {pattern: axis for pattern, axis in axes.patterns.items() if pattern != name}
        if metric.step_metric and metric.options.step_sync:
            patterns[name] = metric.step_metric
        kinds: list[Any] = [kind for kind in _AGGREGATES if getattr(metric.summary, kind, False)]
        if metric.summary.best:
            kinds.append("max" if metric.goal == proto.MetricRecord.GOAL_MAXIMIZE else "min")
        if metric.summary.none:
            output.write(Define(*output.stamp(), name, summary="none"))
        elif kinds:
            self.has_aggregates = True
            output.write(Define(*output.stamp(), name, summaries=tuple(dict.fromkeys(kinds))))
        elif metric._control.overwrite:
            output.write(Define(*output.stamp(), name, summary="last"))
        return Axes(patterns)


def carry(member: Member, name: str, record: Any) -> None:
    member.output.write(Carried(*member.output.stamp(), name[:1000], record.SerializeToString()))


def _labels_of(record: Any) -> dict[str, Any]:
    return {"name": record.display_name, "notes": record.notes, "tags": tuple(record.tags)}


def _entries(record: Any) -> list[tuple[tuple[str, ...], str]]:
    """The SDK's own part is taken apart, since the exporter's SDK has a part there too."""
    found: list[tuple[tuple[str, ...], str]] = []
    for item in record.update:
        path = tuple(item.nested_key) or (item.key,)
        if path == (OWN,):
            found += [((OWN, key), json.dumps(value)) for key, value in json.loads(item.value_json).items()]
        else:
            found.append((path, item.value_json))
    return found


def _merged(old: Any, new: Any) -> Any:
    """On W&B, a dict that replaces another keeps that one's other keys."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    merged = {key: _merged(old.get(key), value) for key, value in new.items()}
    return merged | {key: value for key, value in old.items() if key not in new}


def _is_kept_as(member: Member, value: Any, shown: Any) -> bool:
    """Our own config holds no integer beyond 64 bits, and nothing very deep."""
    try:
        return json.dumps(member.encoder.to_setting(value)) == json.dumps(shown)
    except Exception:  # counted when the config is written
        return False

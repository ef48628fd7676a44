"""Passes on what a run's details hold for W&B: metrics' options, charts and a preemption."""

from collections.abc import Callable, Mapping
from typing import Any

_METRIC_OPTIONS = "step_metric", "step_sync", "hidden", "summary", "overwrite"

Details = Mapping[str, Mapping[str, Any]]


def send_changes(run: Any, before: Details, now: Details, leave_out: Callable[..., None]) -> None:
    for kind, send in (("metric", _metric), ("chart", _chart), ("preempting", _preempting)):
        for name, value in now.get(kind, {}).items():
            try:
                if before.get(kind, {}).get(name) != value:
                    send(run, name, value)
            except OSError:  # the SDK's service has gone
                raise
            except Exception as error:  # a client may have sent anything
                leave_out(f"the {kind} {name}", "W&B's SDK did not accept it", detail=f"the {kind} {name}: {error}")


def _metric(run: Any, name: str, options: Any) -> None:
    run.define_metric(name, **{option: options[option] for option in _METRIC_OPTIONS if option in options})


def _chart(run: Any, key: str, panel: Any) -> None:
    run._config_callback(key=("_wandb", "visualize", key), val=panel)


def _preempting(run: Any, *_: Any) -> None:
    run.mark_preempting()

"""For the transformers Trainer: `callbacks=[RanklogCallback()]`, or `report_to="ranklog"` once this is imported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from .._run import Run
from . import _shared

__all__ = ["RanklogCallback"]

_TOTALS = ("train_runtime", "train_samples_per_second", "train_steps_per_second", "train_loss", "total_flos")


class RanklogCallback(TrainerCallback):
    """Takes the arguments of `ranklog.init`, or an open `run`. The name defaults to the Trainer's `run_name`.

    With `stoppable`, a stop request ends training on all ranks at the same step, for one small all_reduce a step.
    """

    def __init__(
        self, project: str | None = None, *, stoppable: bool = False, run: Run | None = None, **kwargs: Any
    ) -> None:
        self.run = run
        self._project = project
        self._arguments = kwargs
        self._stoppable = stoppable
        self._described = False

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        self._open(args, model)

    def on_log(
        self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], model: Any = None, **kwargs: Any
    ) -> None:
        run = self._open(args, model)
        run.summary.update({key: value for key, value in logs.items() if key in _TOTALS})
        run.log({_sectioned(key): value for key, value in logs.items() if key not in _TOTALS}, state.global_step)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **kwargs: Any) -> None:
        self.on_log(args, state, control, metrics, **kwargs)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._stoppable and self.run and _shared.stop_agreed(self.run):
            control.should_training_stop = True

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """An evaluation may follow, so the run ends with the process."""
        if self.run:
            self.run.flush(5)

    def _open(self, args: Any, model: Any) -> Run:
        name = args.run_name if args.run_name != args.output_dir else None
        self.run = _shared.open_run(self.run, self._project, {"name": name} | self._arguments)
        if not self._described and self.run.rank == 0:  # the other ranks' arguments differ only in their rank
            self.run.config.update(args.to_dict())
            if hasattr(config := getattr(model, "config", None), "to_dict"):
                self.run.config["model"] = config
        self._described = True
        return self.run


def _sectioned(key: str) -> str:
    section, _, rest = key.partition("_")
    return f"{section}/{rest}" if section in ("eval", "test") and rest else f"train/{key}"


INTEGRATION_TO_CALLBACK["ranklog"] = RanklogCallback

"""For the transformers Trainer: `callbacks=[RanklogCallback()]`, or `report_to="ranklog"` once this is imported."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Mapping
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
        self._between_steps: float | None = None
        """When the last step ended, unless a fetch has been timed since."""

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        self._open(args, model)
        # accelerate's wrapper calls this attribute, so what is timed is the fetch and no collective beside it.
        if (loader := getattr(kwargs.get("train_dataloader"), "base_dataloader", None)) is not None:
            loader.__iter__ = functools.partial(self._timed, loader)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """A resumed epoch has a loader of its own, for which the time between two steps stands in."""
        if self.run and self._between_steps is not None:
            _shared.add_data_time(self.run, time.perf_counter() - self._between_steps)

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
        busy = control.should_evaluate or control.should_save
        self._between_steps = None if busy else time.perf_counter()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """An evaluation may follow, so the run ends with the process."""
        if self.run:
            self.run.flush(5)

    def _timed(self, loader: Any) -> Iterator[Any]:
        assert self.run
        batches = iter(loader)
        start = time.perf_counter()
        for batch in batches:
            _shared.add_data_time(self.run, time.perf_counter() - start)
            self._between_steps = None
            yield batch
            start = time.perf_counter()
        self._between_steps = None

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

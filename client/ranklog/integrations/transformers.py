"""For the transformers Trainer: `callbacks=[RanklogCallback()]`, or `report_to="ranklog"` once this is imported."""

import functools
import sys
import time
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from accelerate.utils.memory import should_reduce_batch_size
from transformers import Trainer, TrainerCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from .._base import RanklogError, digest, warn_once
from .._run.handle import Run
from . import _fits, _shared

__all__ = ["RanklogCallback"]

_TOTALS = ("train_runtime", "train_samples_per_second", "train_steps_per_second", "train_loss", "total_flos")


class RanklogCallback(TrainerCallback):
    """Takes the arguments of `ranklog.init`, or an open `run`. The name defaults to the Trainer's `run_name`.

    With `stoppable`, a stop request ends training on all ranks at the same step, for one small all_reduce a step.
    """

    # Here, since older pickles lack them.
    _given: Run | None = None
    _trainings = 0
    _in_trial = False
    _unsettled = False
    """The training, or the trial's last evaluation, has begun and not ended."""
    _too_large = 0
    """The batch size that ran out of memory, while `auto_find_batch_size` tries a smaller one."""

    def __init__(
        self, project: str | None = None, *, stoppable: bool = False, run: Run | None = None, **kwargs: Any
    ) -> None:
        self.run = self._given = run
        self._project = project
        self._arguments = kwargs
        self._stoppable = stoppable
        self._described = False
        self._between_steps: float | None = None
        """When the last step ended, unless a fetch has been timed since."""

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        retrying = (state.train_batch_size or 0) < self._too_large
        self._too_large = 0
        try:
            if not retrying:
                self._begin(args, state)
        except (RanklogError, OSError) as error:
            if self.run is None:  # a malformed argument, which `init()` is there to raise
                raise
            warn_once("transformers", f"cannot open a new run, so this training goes on in {self.run.id}: {error}")
        self._unsettled = True
        self._described = False
        self._between_steps = None
        run = self._open(args, model)
        _shared.set_work_done(run, False)
        if state.is_hyper_param_search and _shared.may_be_rank0(run):
            run.config.update(
                {key: value for key, value in (state.trial_params or {}).items() if key not in run.config}
            )
        # accelerate's wrapper calls this attribute, so what is timed is the fetch and no collective beside it.
        if (loader := getattr(kwargs.get("train_dataloader"), "base_dataloader", None)) is not None:
            loader.__iter__ = functools.partial(self._timed, loader)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Callbacks are told nothing of an exception, so this listens in on the epoch that is about to run."""
        if (trainer := _calling_trainer()) and hasattr(trainer, "_run_epoch"):
            trainer._run_epoch = functools.partial(self._watch_epoch, trainer, vars(trainer).get("_run_epoch"))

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

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._in_trial and not getattr(_calling_trainer(), "is_in_train", True):
            self._settle()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **kwargs: Any) -> None:
        self.on_log(args, state, control, metrics, **kwargs)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._stoppable and self.run and _shared.stop_agreed(self.run):
            control.should_training_stop = True
        busy = control.should_evaluate or control.should_save
        self._between_steps = None if busy else time.perf_counter()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """An evaluation may follow, so the run ends with the process or with the next training."""
        if not self._in_trial or getattr(_calling_trainer(), "objective", 0) is not None:
            self._settle()
        if self.run:
            self.run.flush(5)

    def _settle(self) -> None:
        self._unsettled = False
        if self.run and self._in_trial:  # the next trial may fail before this callback hears of it
            _shared.set_work_done(self.run, True)

    def _begin(self, args: Any, state: Any) -> None:
        """Choose the run: each trial has its own, and so has each training that starts over."""
        last = self.run
        after_trial = self._in_trial
        if last and self._unsettled:
            _fits.end_by_exception(last, RuntimeError("an exception ended the training, and the script went on"))
        self._in_trial = bool(state.is_hyper_param_search)
        fixed = bool(self._given or self._arguments.get("id"))
        self._trainings += 1
        if self._in_trial:
            self.run = self._open_trial(args, state)
        elif last and (after_trial or (_fits.has_training(last) and state.global_step == 0 and not fixed)):
            name = self._arguments.get("name") or _name_of(args)
            if name and not fixed and last.name.startswith(name):
                name = _fits.suffixed(name, f"fit{self._trainings}")
            self.run = _shared.open_run(self._given, self._project, self._arguments | {"name": name})
        if last and self.run is not last:
            if last is self._given:
                _shared.set_work_done(last, True)
            else:
                _fits.leave(last)
        self.run = _shared.open_run(self.run, self._project, {"name": _name_of(args)} | self._arguments)
        _fits.stay(self.run, goes_back=True)
        _fits.note_training(self.run)

    def _open_trial(self, args: Any, state: Any) -> Run:
        number = getattr(getattr(_calling_trainer(), "_trial", None), "number", None)
        # Ray runs each trial in a copy of this callback, and there only the parameters tell trials apart.
        params = digest(repr(sorted((state.trial_params or {}).items())).encode()).hex()[:6]
        label = f"trial-{params if number is None else number}"
        search = self._given.name if self._given else self._arguments.get("name") or _name_of(args)
        name = state.trial_name or (_fits.suffixed(search, label) if search else label)
        suffix = f"trial{self._trainings}-{params}"
        if self._given:
            return _fits.beside(self._given, _fits.suffixed(self._given.id, suffix), name, dict(self._given.config))
        arguments = {"group": search} | self._arguments | {"name": name}
        if id := arguments.get("id"):
            arguments["id"] = _fits.suffixed(id, suffix)
        return _shared.open_run(None, self._project, arguments)

    def _watch_epoch(self, trainer: Any, replaced: Any, *args: Any, **kwargs: Any) -> Any:
        vars(trainer).pop("_run_epoch", None)
        if replaced:
            trainer._run_epoch = replaced
        try:
            return trainer._run_epoch(*args, **kwargs)
        except BaseException as error:
            if trainer.args.auto_find_batch_size and should_reduce_batch_size(error):
                self._too_large = trainer.state.train_batch_size
            elif self.run:
                self._unsettled = False
                _shared.set_work_done(self.run, False)
                _fits.end_by_exception(self.run, error)
            raise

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
        self.run = _shared.open_run(self.run, self._project, {"name": _name_of(args)} | self._arguments)
        if not self._described and _shared.may_be_rank0(self.run):  # the others' arguments differ only in their rank
            self.run.config.update(args.to_dict())
            config = getattr(model, "config", None)
            if hasattr(config, "to_dict"):
                self.run.config["model"] = config
        self._described = True
        return self.run


def _name_of(args: Any) -> str | None:
    return args.run_name if args.run_name != args.output_dir else None


def _calling_trainer() -> Any:
    """Callbacks are not handed it."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(owner := frame.f_locals.get("self"), Trainer):
            return owner
        frame = frame.f_back
    return None


def _sectioned(key: str) -> str:
    section, _, rest = key.partition("_")
    return f"{section}/{rest}" if section in ("eval", "test") and rest else f"train/{key}"


INTEGRATION_TO_CALLBACK["ranklog"] = RanklogCallback

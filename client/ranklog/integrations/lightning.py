"""For Lightning's Trainer and Fabric. It serves `lightning` or `pytorch_lightning`, whichever you imported first."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._log.media import Image, Table, Text
from .._run.handle import Run
from .._run.mappings import fields_of
from .._run.spawning import carrying_closures
from . import _fits, _position, _reductions, _shared

__all__ = ["RanklogLogger", "SpawnStrategy", "StopCallback"]

if TYPE_CHECKING:
    from lightning.pytorch.callbacks import Callback as _Callback
    from lightning.pytorch.loggers import Logger as _Logger
    from lightning.pytorch.strategies import DDPStrategy as _Strategy
    from lightning.pytorch.strategies.launchers.multiprocessing import _MultiProcessingLauncher as _Launcher
else:
    _imported = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
    _package = next(
        iter(_imported), "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
    )

    def _from_each(module: str, name: str) -> type:
        """A base class that satisfies both packages where both are in use."""
        bases = [getattr(importlib.import_module(f"{package}.{module}"), name) for package in _imported or [_package]]
        return type(bases[0])(f"_{name}", tuple(bases), {})

    _Logger = _from_each("loggers", "Logger")
    _Callback = _from_each("callbacks", "Callback")
    _Strategy = importlib.import_module(f"{_package}.strategies").DDPStrategy
    _Launcher = importlib.import_module(f"{_package}.strategies.launchers.multiprocessing")._MultiProcessingLauncher

_rested: list[Run] = []


class RanklogLogger(_fits.Adapter, _Logger):
    """Logs on every rank, so `self.log` values are reduced with no `sync_dist`.

    Args:
        project: As for `ranklog.init`, like the arguments from `name` to `mode`.
        save_dir: Checkpoints go to SAVE_DIR/NAME/VERSION/checkpoints.
        log_checkpoints: Also save each checkpoint as a version of a model artifact.
        run: A run to log to, in place of a new one.
    """

    _trainer: weakref.ref[Any] | None = None
    _stage: object = None

    def __init__(
        self,
        project: str | None = None,
        name: str | None = None,
        id: str | None = None,
        tags: list[str] | None = None,
        group: str | None = None,
        backends: list[str] | dict[str, dict[str, str]] | None = None,
        mode: str | None = None,
        save_dir: str | os.PathLike[str] = ".",
        log_checkpoints: bool = False,
        run: Run | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        given = {"name": name, "id": id, "tags": tags, "group": group, "backends": backends, "mode": mode}
        self._fits = _fits.Fits(_shared.open_run(run, project, given | kwargs), fixed=bool(run or id))
        self._save_dir = os.fspath(save_dir)
        self._log_checkpoints = log_checkpoints
        self._logged_checkpoints: set[tuple[str, int]] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None, "_stage": None}

    @property
    def experiment(self) -> Run:
        # The Trainer reads it as each stage begins, before any hook. It tells a logger nothing else that early.
        if stage := _beginning_stage():
            self._begin(*stage)
        return self._run

    @property
    def name(self) -> str:
        return self._run.name

    @property
    def version(self) -> str:
        return self._run.id

    @property
    def save_dir(self) -> str:
        return self._save_dir

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._run.config.update(fields_of(params))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        trainer = self._trainer and self._trainer()
        if trainer and trainer.state.fn == "fit" and trainer.state.status == "running":
            self._fits.note_training()
        if step is None or not trainer or trainer.world_size == 1:
            self._log(metrics, step)
        else:
            for weight, values in _reductions.by_weight(self._run, trainer, metrics).items():
                self._log(values, step, weight=weight)

    def log_image(self, key: str, images: Iterable[Any], step: int | None = None, caption: Sequence[str] = ()) -> None:
        captions = dict(enumerate(caption))
        self._log({key: [Image(image, captions.get(index)) for index, image in enumerate(images)]}, step, media=True)

    def log_table(
        self, key: str, columns: Any = None, data: Any = None, dataframe: Any = None, step: int | None = None
    ) -> None:
        self._log({key: Table(columns, data, dataframe=dataframe)}, step, media=True)

    def log_text(
        self,
        key: str,
        columns: Any = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
        *,
        text: str | None = None,
    ) -> None:
        """One sample of text, or a table of them as in Lightning's W&B logger."""
        if text is not None or isinstance(columns, str):
            self._log({key: Text(columns if text is None else text)}, step, media=True)
        else:
            self.log_table(key, columns, data, dataframe, step)

    def log_model(self, path: str | os.PathLike[str], name: str | None = None, **options: Any) -> None:
        self._run.log_artifact(path, name or f"model-{self._run.id}", "model", **options)

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        if not self._log_checkpoints:
            return
        paths = {checkpoint_callback.best_model_path: ["best"], checkpoint_callback.last_model_path: []}
        for path in filter(os.path.isfile, dict.fromkeys([*paths, *checkpoint_callback.best_k_models])):
            if (version := (path, os.stat(path).st_mtime_ns)) not in self._logged_checkpoints:
                self._logged_checkpoints.add(version)
                self.log_model(path, aliases=paths.get(path, ()))

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """The Trainer calls it later in each stage, which serves if the stage's beginning was missed."""
        if trainer := getattr(model, "_trainer", None):
            self._begin(trainer, trainer.ckpt_path)

    def finalize(self, status: str) -> None:
        """It comes after fit and again after test, so it does not end the run."""
        self._stage = None
        if status == "failed":
            self._fits.note_training()
            _fits.end_by_exception(self._run, sys.exc_info()[1])
        else:
            _rested.append(self._run)
        self._run.flush(5)

    def _begin(self, trainer: Any, checkpoint: Any) -> None:
        """From here on, a failure is not an earlier fold's."""
        if self._stage == (stage := (id(trainer), trainer.state.fn)):
            return
        self._trainer = weakref.ref(trainer)
        self._stage = stage
        if trainer.state.fn == "fit":
            fresh = checkpoint is None and _step_of(trainer) == 0
            self._fits.begin(fresh=fresh, resumed=checkpoint is not None)
        for run in _rested:
            _shared.set_work_done(run, True)
        _rested.clear()
        _shared.set_work_done(self._run, False)
        _FetchTimer(trainer.profiler, self._run)

    def _log(self, values: Mapping[str, Any], step: int | None, **options: Any) -> None:
        trainer = self._trainer and self._trainer()
        _position.log(self._run, values, step, now=_step_of(trainer) if trainer and step is None else None, **options)


def _beginning_stage() -> tuple[Any, Any] | None:
    """The Trainer and its checkpoint, if it is the caller and is setting a stage up."""
    frame = sys._getframe(2)
    while frame.f_code.co_name == "experiment" and frame.f_back:  # a subclass's
        frame = frame.f_back
    if frame.f_code.co_name != "_call_setup_hook" or frame.f_back is None:
        return None
    trainer = frame.f_locals.get("trainer")
    return (trainer, frame.f_back.f_locals.get("ckpt_path")) if trainer else None


def _step_of(trainer: Any) -> int:
    """The step that a `self.log` value gets here. With several optimizers, `global_step` is a multiple of it."""
    step: int = getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)
    is_at_epoch_end = getattr(trainer.lightning_module, "_current_fx_name", None) == "on_train_epoch_end"
    return step - 1 if is_at_epoch_end and step > 0 else step


class _FetchTimer:
    """Listens in on the Trainer's profiler, the only part that is told when a batch is being fetched."""

    def __init__(self, profiler: Any, run: Run) -> None:
        self._profiler = profiler
        self._run = run
        self._started = 0.0
        profiler.start = self.start
        profiler.stop = self.stop

    def start(self, action_name: str) -> None:
        type(self._profiler).start(self._profiler, action_name)
        if action_name.endswith(".train_dataloader_next"):
            self._started = time.perf_counter()

    def stop(self, action_name: str) -> None:
        if action_name.endswith(".train_dataloader_next"):
            _shared.add_data_time(self._run, time.perf_counter() - self._started)
        type(self._profiler).stop(self._profiler, action_name)


class StopCallback(_Callback):
    """Ends training on all ranks at the same step after `request_stop()`, pruning or W&B's Stop button.

    It costs one small all_reduce every `every_n_steps`.
    """

    def __init__(self, every_n_steps: int = 10) -> None:
        self._every_n_steps = every_n_steps

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step % self._every_n_steps == 0:
            asked = any(
                logger.experiment.should_stop for logger in trainer.loggers if isinstance(logger, RanklogLogger)
            )
            trainer.should_stop |= trainer.strategy.reduce_boolean_decision(asked, all=False)


class _CarryingLauncher(_Launcher):
    """Lightning's own launcher, made to carry closures as `ranklog.spawn` does."""

    def launch(self, function: Callable[..., Any], *args: Any, trainer: Any = None, **kwargs: Any) -> Any:
        roots = inspect.signature(function).bind_partial(*args, **kwargs).arguments | {"trainer": trainer}
        with carrying_closures(roots):
            return super().launch(function, *args, trainer=trainer, **kwargs)


class SpawnStrategy(_Strategy):
    """`ddp_spawn` that carries nested functions and lambdas, and names what it cannot."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(start_method="spawn", **kwargs)

    def _configure_launcher(self) -> None:
        self._launcher = _CarryingLauncher(self, start_method="spawn")

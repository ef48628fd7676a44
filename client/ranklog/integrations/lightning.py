"""For Lightning's Trainer and Fabric. It serves `lightning` or `pytorch_lightning`, whichever you imported first."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._mappings import fields_of
from .._media import Image, Table, Text
from .._pickling import carrying_closures
from .._run import Run
from . import _shared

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

    _Logger, _Callback = _from_each("loggers", "Logger"), _from_each("callbacks", "Callback")
    _Strategy = importlib.import_module(f"{_package}.strategies").DDPStrategy
    _Launcher = importlib.import_module(f"{_package}.strategies.launchers.multiprocessing")._MultiProcessingLauncher

_rested: list[Run] = []


class RanklogLogger(_Logger):
    """Logs on every rank, so `self.log` values are reduced with no `sync_dist`.

    Args:
        project: As for `ranklog.init`, like the arguments from `name` to `mode`.
        save_dir: Checkpoints go to SAVE_DIR/NAME/VERSION/checkpoints.
        log_checkpoints: Also save each checkpoint as a version of a model artifact.
        run: A run to log to, in place of a new one.
    """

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
        self._run = _shared.open_run(run, project, given | kwargs)
        self._save_dir = os.fspath(save_dir)
        self._log_checkpoints = log_checkpoints
        self._logged_checkpoints: set[tuple[str, int]] = set()

    @property
    def experiment(self) -> Run:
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
        self._run.log(metrics, step)

    def log_image(self, key: str, images: Iterable[Any], step: int | None = None, caption: Sequence[str] = ()) -> None:
        captions = dict(enumerate(caption))
        self._run.log({key: [Image(image, captions.get(index)) for index, image in enumerate(images)]}, step)

    def log_table(
        self, key: str, columns: Any = None, data: Any = None, dataframe: Any = None, step: int | None = None
    ) -> None:
        self._run.log({key: Table(columns, data, dataframe=dataframe)}, step)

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
            self._run.log({key: Text(columns if text is None else text)}, step)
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
        """The Trainer calls it as each stage begins. From here on, a failure is not an earlier fold's."""
        for run in _rested:
            _shared.shield(run, True)
        _rested.clear()
        _shared.shield(self._run, False)
        if profiler := getattr(getattr(model, "_trainer", None), "profiler", None):
            _FetchTimer(profiler, self._run)

    def finalize(self, status: str) -> None:
        """It comes after fit and again after test, so it does not end the run."""
        if status == "failed":
            _shared.report_current_exception(self._run)
        else:
            _rested.append(self._run)
        self._run.flush(5)


class _FetchTimer:
    """Listens in on the Trainer's profiler, the only part that is told when a batch is being fetched."""

    def __init__(self, profiler: Any, run: Run) -> None:
        self._profiler, self._run, self._started = profiler, run, 0.0
        profiler.start, profiler.stop = self.start, self.stop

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

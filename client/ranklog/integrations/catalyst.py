"""For Catalyst: `runner.train(..., loggers={"ranklog": RanklogLogger(project="digits")})`."""

from collections.abc import Mapping
from typing import Any

from catalyst.core.logger import ILogger

from .._base import warn_once
from .._log.media import Image
from .._run.handle import Run
from . import _fits, _shared

__all__ = ["RanklogLogger"]


class RanklogLogger(_fits.Adapter, ILogger):
    """Takes the arguments of `ranklog.init`, or an open `run`. Keys are LOADER/SCOPE/METRIC.

    Catalyst keeps loggers on rank 0 only. Pass `all_ranks=True` if your runner keeps them on every rank.
    """

    def __init__(
        self,
        project: str | None = None,
        *,
        log_batch_metrics: bool = False,
        log_epoch_metrics: bool = True,
        all_ranks: bool = False,
        run: Run | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(log_batch_metrics, log_epoch_metrics)
        self._fits = _fits.Fits(_shared.open_run(run, project, kwargs), fixed=bool(run or kwargs.get("id")))
        self._all_ranks = all_ranks

    def __getstate__(self) -> dict[str, Any]:
        self._fits.mark_done_after_ranks()  # being sent to new ranks is all that a parent learns of the next experiment
        return self.__dict__

    @property
    def logger(self) -> Run:
        return self._run

    def log_hparams(self, hparams: Any, runner: Any = None) -> None:
        if getattr(runner, "batch_step", None) == 0:  # an experiment begins
            self._fits.begin(fresh=True)
            if not isinstance(runner.on_exception, _OnException):
                runner.on_exception = _OnException()
        if not self._all_ranks:
            _shared.declare_rank0_only(self._run)
        self._run.config.update(hparams or {})

    def log_metrics(self, metrics: Mapping[str, Any], scope: str, runner: Any) -> None:
        self._fits.note_training()
        if scope == "batch" and self.log_batch_metrics:
            self._run.log({runner.loader_key: {"batch": metrics}}, runner.batch_step)
        elif scope == "loader" and self.log_epoch_metrics:
            self._run.log({runner.loader_key: {"epoch": metrics}}, runner.epoch_step)
        elif scope == "epoch" and self.log_epoch_metrics:
            self._run.log({"epoch": metrics.get("_epoch_", {})}, runner.epoch_step)

    def log_image(self, tag: str, image: Any, runner: Any, scope: str | None = None) -> None:
        self._run.log({tag: Image(image)}, runner.batch_step if scope == "batch" else runner.epoch_step)

    def log_artifact(
        self, tag: str, runner: Any, artifact: Any = None, path_to_artifact: str | None = None, scope: str | None = None
    ) -> None:
        if path_to_artifact is None:
            warn_once("catalyst", f"the artifact {tag!r} is not saved: write it to a file and pass path_to_artifact=")
        else:
            self._run.log_artifact(path_to_artifact, tag)

    def close_log(self) -> None:
        """A runner may go on to evaluate, so the run ends with the process that made it."""
        self._run.flush(5)


class _OnException:
    """Stands before a runner's own handler, since Catalyst tells loggers nothing of an exception."""

    def __call__(self, runner: Any) -> None:
        for logger in runner.loggers.values():
            if isinstance(logger, RanklogLogger):
                logger.end_by_exception(runner.exception)
        type(runner).on_exception(runner, runner)

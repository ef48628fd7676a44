"""For accelerate: `Accelerator(log_with=RanklogTracker(project="digits"))`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from accelerate.tracking import GeneralTracker

from .._media import Image
from .._run import Run
from . import _shared

__all__ = ["RanklogTracker"]


class RanklogTracker(GeneralTracker):
    """Takes the arguments of `ranklog.init`, or an open `run`.

    accelerate calls trackers on rank 0 only, so nothing waits for the other ranks' values. Make the
    tracker on every rank all the same: then the run can say which rank died.
    """

    name = "ranklog"
    requires_logging_directory = False

    def __init__(self, project: str | None = None, *, run: Run | None = None, **kwargs: Any) -> None:
        self._run = _shared.open_run(run, project, kwargs)
        _shared.declare_rank0_only(self._run)
        super().__init__()

    @property
    def tracker(self) -> Run:
        return self._run

    def store_init_configuration(self, values: Any) -> None:
        self._run.config.update(values)

    def log(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        self._run.log(values, step, **kwargs)

    def log_images(self, values: Mapping[str, Iterable[Any]], step: int | None = None, **kwargs: Any) -> None:
        self._run.log({key: list(map(Image, images)) for key, images in values.items()}, step, **kwargs)

    def finish(self) -> None:
        self._run.finish()

"""For accelerate: `Accelerator(log_with=RanklogTracker(project="digits"))`."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from accelerate.tracking import GeneralTracker

from .._log.media import Image
from .._run.handle import Run
from . import _fits, _position, _shared

__all__ = ["RanklogTracker"]


class RanklogTracker(_fits.Adapter, GeneralTracker):
    """Takes the arguments of `ranklog.init`, or an open `run`.

    accelerate calls trackers on rank 0 only, so nothing waits for the other ranks' values. Make the
    tracker on every rank all the same: then the run can say which rank died.
    """

    name = "ranklog"
    requires_logging_directory = False

    def __init__(self, project: str | None = None, *, run: Run | None = None, **kwargs: Any) -> None:
        self._fits = _fits.Fits(_shared.open_run(run, project, kwargs), fixed=bool(run or kwargs.get("id")))
        _shared.declare_rank0_only(self._run)
        super().__init__()

    @property
    def tracker(self) -> Run:
        return self._run

    def start(self) -> None:
        """Each `init_trackers` begins a run, as it does for accelerate's own trackers."""
        # It also lists this tracker once more, which would then get every value twice.
        trackers = getattr(sys._getframe(1).f_locals.get("self"), "trackers", [])
        for index in reversed([index for index, tracker in enumerate(trackers) if tracker is self][1:]):
            del trackers[index]
        _shared.declare_rank0_only(self._fits.begin(fresh=True))

    def store_init_configuration(self, values: Any) -> None:
        self._run.config.update(values)

    def log(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        self._fits.note_training()
        _position.log(self._run, values, step, **kwargs)

    def log_images(self, values: Mapping[str, Iterable[Any]], step: int | None = None, **kwargs: Any) -> None:
        media = {key: list(map(Image, images)) for key, images in values.items()}
        _position.log(self._run, media, step, media=True, **kwargs)

    def finish(self) -> None:
        self._run.finish()

"""Gives a job a run for what its SummaryWriter writes, when that is its only tracker."""

import os
from collections import deque
from typing import Any

from .._capture import tensorboard
from .._capture.tensorboard import Written
from .._run.arguments import LONGEST_NAME, Arguments
from .._run.from_tensorboard import log_written
from .._run.handle import Run
from .._run.specs import Interception
from . import runs

_NAME = "tensorboard"


class _OnlyTracker:
    """Opens a run at the first number. Scripts often write their settings and some text before they start W&B."""

    def __init__(self) -> None:
        self._early: deque[Written] = deque(maxlen=100)
        self._root: str | None = None
        self._run: Run | None = None

    def hear(self, written: Written) -> None:
        if written.root != self._root:
            if not any(isinstance(value, float) for value in written.values.values()):
                self._early.append(written)
                return
            self._open(written.root)
        while self._run and self._early:
            earlier = self._early.popleft()
            if earlier.root == self._root:
                log_written(self._run, earlier)
        if self._run:
            log_written(self._run, written)

    def _open(self, root: str) -> None:
        if self._run:
            self._run.finish()
            runs.close(self._run)
        self._root = root
        self._run = None
        if not runs.any_open(but=_NAME):
            name = os.path.relpath(root) if root.startswith(os.getcwd()) else os.path.basename(root)
            arguments = Arguments(name=name[-LONGEST_NAME:] or None, backends=runs.backends_for(_NAME, None))
            self._run = runs.open_run(Interception(_NAME), arguments)


_only_tracker = _OnlyTracker()


def patch(module: Any) -> None:
    tensorboard.patch(module)
    if _only_tracker.hear not in tensorboard.listeners:
        tensorboard.listeners.append(_only_tracker.hear)

"""One run for all ranks of a distributed training job.

run = ranklog.init(project="digits", config=args)  # in every rank, with no guard
run.log({"loss": loss}, step=step)

`init` and `attach` are in `_run/opening.py`, and `Run` is in `_run/handle.py`.
"""

from __future__ import annotations

import functools as _functools
import importlib as _importlib
import os as _os
import sys as _sys
from collections.abc import Mapping as _Mapping
from contextlib import AbstractContextManager as _ContextManager
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ._backends.backend import Backend
from ._base import env as _env
from ._base import errors as _errors
from ._base import import_hook as _import_hook
from ._base import torch_compile as _torch_compile
from ._base import wandb_compat as _wandb_compat
from ._base.errors import RanklogError
from ._log.media import Audio, Histogram, Html, Image, Table, Text, Video
from ._read.stored import Runs, StoredRun, runs
from ._run import forks as _forks
from ._run import old_pickles as _old_pickles
from ._run import opening as _opening
from ._run.handle import Run
from ._run.opening import attach, init
from ._run.spawning import spawn, why_unpicklable
from ._vitals import flight_recorder as _flight_recorder

if _TYPE_CHECKING:
    from ._run.mappings import Config as _Config
    from ._run.mappings import Summary as _Summary

    run: Run | None
    config: _Config
    summary: _Summary

__version__ = "0.2.0"
__all__ = [
    "Audio",
    "Backend",
    "Histogram",
    "Html",
    "Image",
    "RanklogError",
    "Run",
    "Runs",
    "StoredRun",
    "Table",
    "Text",
    "Video",
    "attach",
    "define_metric",
    "finish",
    "init",
    "intercept",
    "log",
    "log_artifact",
    "log_file",
    "runs",
    "spawn",
    "timer",
    "why_unpicklable",
]

_NO_RUN = "there is no current run in this process; call ranklog.init() first, or pass the handle in"


@_torch_compile.untraced
def log(data: _Mapping[str, _Any], step: int | None = None, *, weight: float = 1.0, commit: bool = True) -> None:
    """`Run.log` on the current run."""
    if _opening.current is not None:
        _opening.current.log(data, step, weight=weight, commit=commit)
    elif _env.flag("RANKLOG_STRICT"):
        raise RanklogError(_NO_RUN)
    else:
        _errors.warn_once(_NO_RUN, f"dropped a call: {_NO_RUN}")


def define_metric(pattern: str, **rules: _Any) -> None:
    """`Run.define_metric` on the current run."""
    _current().define_metric(pattern, **rules)


def log_file(path: _Any, name: str | None = None) -> None:
    """`Run.log_file` on the current run."""
    _current().log_file(path, name)


def log_artifact(path: _Any, name: str | None = None, type: str | None = None, **options: _Any) -> _Any:
    """`Run.log_artifact` on the current run."""
    return _current().log_artifact(path, name, type, **options)


def timer(name: str) -> _ContextManager[None]:
    """`Run.timer` on the current run."""
    return _current().timer(name)


def finish(exit_code: int = 0, *, wait: bool = False, **unsupported: _Any) -> None:
    """`Run.finish` on the current run, if there is one."""
    finished = _opening.current
    _opening.current = None
    if finished is not None:
        finished.finish(exit_code, wait=wait, **unsupported)


def intercept() -> None:
    """Send the W&B, Comet and TensorBoard calls of this process, and of all that it starts, to the sidecar.

    Call it before the tracker's own `init()` or `start()`.
    """
    from ._base import interception
    from ._intercept import triggers

    _os.environ.update(interception.variables(_os.environ))
    triggers.install(_import_hook.when_imported, intercept=True)
    triggers.watch_if_launched()


def _on_the_current_run(call: str, *args: _Any, **kwargs: _Any) -> _Any:
    if _opening.current is None and call in ("watch", "unwatch"):
        return _errors.warn_once(call, f"{call}() is ignored: {_NO_RUN}")
    return getattr(_current(), call)(*args, **kwargs)


class _NoRunError(RanklogError, AttributeError):
    """So that `hasattr(ranklog, "config")` says no before `init()`."""


def _current() -> Run:
    if _opening.current is None:
        raise _NoRunError(_NO_RUN)
    return _opening.current


def __getattr__(name: str) -> _Any:
    if name == "run":
        return _opening.unfinished()
    if name in ("config", "summary"):
        return getattr(_current(), name)
    if name in ("alert", "log_code", "log_model", "mark_preempting", "save", "unwatch", "use_artifact", "watch"):
        return _functools.partial(_on_the_current_run, name)
    return _wandb_compat.module_attribute(name)


class _OfTheCurrentRun:
    """Makes `ranklog.config = {...}` update the current run's config, where a plain module would only hide it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unrecorded: _Any = None
        """What was assigned with no run. The script may read its settings back."""

    def __get__(self, module: object, owner: object = None) -> _Any:
        if module is None:
            return self
        if _opening.current is None and self._unrecorded is not None:
            return self._unrecorded
        return __getattr__(self._name)

    def __set__(self, module: object, fields: _Any) -> None:
        if _opening.current is not None:
            setattr(_opening.current, self._name, fields)
        elif _env.flag("RANKLOG_STRICT"):
            raise RanklogError(_NO_RUN)
        else:
            self._unrecorded = fields
            _errors.warn_once(("assigned", self._name), f"ranklog.{self._name} is not recorded: {_NO_RUN}")

    def __delete__(self, module: object) -> None:
        self._unrecorded = None


class _Module(_ModuleType):
    """Gives this module's `config` and `summary` a setter."""

    config = _OfTheCurrentRun("config")
    summary = _OfTheCurrentRun("summary")

    def __reduce__(self) -> tuple[_Any, ...]:
        """cloudpickle sends only plain modules by name."""
        return _importlib.import_module, (self.__name__,)


_sys.modules[__name__].__class__ = _Module
_os.register_at_fork(after_in_child=_forks.reset_in_child)
_old_pickles.register()
_import_hook.when_imported("torch", _flight_recorder.switch_on)
for _name in __all__:  # so that pickles and tracebacks name no private module
    globals()[_name].__module__ = __name__

"""Python runs this at its start when this folder is on PYTHONPATH. It imports neither ranklog nor a tracker."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(__file__)


def _load(folder: str, file: str) -> Any:
    """One of ranklog's modules, under its own name, without the package around it."""
    name = f"ranklog.{folder}.{file}"
    if name not in sys.modules:
        path = os.path.normpath(os.path.join(_FOLDER, "..", "..", folder, f"{file}.py"))
        loader = SourceFileLoader(name, path)
        module = sys.modules[name] = type(sys)(name)
        module.__spec__ = ModuleSpec(name, loader, origin=path)
        module.__file__ = path
        loader.exec_module(module)
    return sys.modules[name]


def _run_the_users_own() -> None:
    sys.path[:] = [path for path in sys.path if path != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _start() -> None:
    intercept = _is_on("RANKLOG_INTERCEPT")
    if not (intercept or _is_on("RANKLOG_WATCH")) or sys.version_info < (3, 10):
        _run_the_users_own()
        return
    triggers = _load("_intercept", "triggers")
    triggers.install(_load("_base", "import_hook").when_imported, intercept=intercept)
    try:
        _run_the_users_own()
    finally:
        triggers.watch_if_launched()


_start()

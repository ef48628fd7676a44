"""Imports a library that only some users need."""

import importlib
from typing import Any

from .errors import RanklogError


def load(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RanklogError(f"this needs {module.partition('.')[0]}; install it, or ranklog[{extra}]") from error

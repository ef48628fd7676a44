"""Lets a pickle from an earlier release find the modules that it names."""

import sys

from .._base import errors
from .._log import media
from . import mappings, opening, spawning

_MODULES = {"_errors": errors, "_init": opening, "_mappings": mappings, "_media": media, "_pickling": spawning}


def register() -> None:
    for old_name, module in _MODULES.items():
        sys.modules[f"ranklog.{old_name}"] = module

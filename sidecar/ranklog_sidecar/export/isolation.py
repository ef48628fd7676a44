"""What a process of its own needs to hold a vendor's SDK."""

import gc
import os
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import psutil

from ranklog._base import suppress


def import_backend(name: str, unused: Iterable[str]) -> Any:
    """An SDK's import is most of what a short run costs, and makes next to no garbage."""
    sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
    gc.disable()
    try:
        return pkgutil.resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def leave(code: int) -> NoReturn:
    """Skip the SDKs' exit hooks, which would mark the run finished or wait for hours."""
    with suppress(Exception):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        sys.stderr.flush()
    os._exit(code)


def mask_key(text: str, key: str | None) -> str:
    """An SDK's exceptions may quote the key, or its part before a star."""
    for secret in filter(None, (key, key and key.partition("*")[0])):
        text = text.replace(secret, "[key]")
    return text

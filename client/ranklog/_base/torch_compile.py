"""Keeps `torch.compile` from tracing into logging, as `torch.compiler.disable` would, with no import and no wrapper."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

from . import patches
from .debugging import suppress

F = TypeVar("F", bound=Callable[..., object])

_waiting: list[CodeType] = []


def untraced(function: F) -> F:
    """A call of it breaks the graph, and after `tell_torch` it runs as plain Python, with all that it calls."""
    vars(function)["_torchdynamo_disable"] = True
    _waiting.append(function.__code__)
    return function


def uncompiled(function: F) -> F:
    """For a hook that torch calls. It breaks no graph, so it must return at once while `is_compiling()`."""
    _waiting.append(function.__code__)
    return function


def tell_torch() -> None:
    """It does nothing until torch is imported, so call it again."""
    if _waiting and (torch := sys.modules.get("torch")) and patches.is_on("compile"):
        with suppress(AttributeError):  # still being imported, or a version without these private names
            frames = torch._C._dynamo.eval_frame
            skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
            for code in list(_waiting):
                frames.set_code_exec_strategy(code, skip)
            _waiting.clear()

"""What sets watching and interception off in a process. Until one of these happens, nothing of ranklog is imported."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WATCHED = "RANKLOG_WATCHED"
_TRACKERS = "wandb", "comet_ml", "torch.utils.tensorboard.writer", "tensorboardX.writer"

_watches = False
_intercepts = False
_missing = False


def install(when_imported: Callable[..., None], *, intercept: bool) -> None:
    """Without `intercept`, the script's trackers are left alone."""
    global _watches, _intercepts
    if not _watches:
        _watches = True
        when_imported("torch.distributed.distributed_c10d", lambda c10d: _wrap(c10d, "init_process_group", _as_rank))
        when_imported("torch.multiprocessing.spawn", lambda spawn: _wrap(spawn, "_wrap", _as_spawned))
    if intercept and not _intercepts:
        _intercepts = True
        when_imported("torch.multiprocessing.spawn", lambda spawn: _wrap(spawn, "start_processes", _with_closures))
        for name in _TRACKERS:
            when_imported(
                name, lambda sdk: _call("patching", "patch", sdk), lambda: _call("patching", "silence_telemetry")
            )


def watch_if_launched() -> None:
    """A rank's own children inherit its variables, and are no ranks."""
    rank = f"{os.environ.get('RANK', '')}/{os.environ.get('LOCAL_RANK', '')}"
    if rank.replace("-1", "") != "/" and os.environ.get(_WATCHED) != rank:
        os.environ[_WATCHED] = rank
        _call("enlisting", "start", "launched")


def _as_rank(init_process_group: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _call("enlisting", "start", "forming a group")
    result = init_process_group(*args, **kwargs)
    _call("enlisting", "start", "in a group")
    return result


def _as_spawned(run_child: Callable[..., Any], function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def watched(*arguments: Any) -> Any:
        _call("enlisting", "start", "spawned")
        return function(*arguments)

    return run_child(watched, *args, **kwargs)


def _with_closures(start_processes: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if (carrying := _call("patching", "carrying_closures", args, kwargs)) is None:
        return start_processes(*args, **kwargs)
    with carrying:
        return start_processes(*args, **kwargs)


def _wrap(module: Any, name: str, around: Callable[..., Any]) -> None:
    import functools

    if (original := getattr(module, name, None)) is None:
        return
    wrapper = functools.wraps(original)(lambda *args, **kwargs: around(original, *args, **kwargs))
    for owner in (module, sys.modules[module.__package__]):  # the package has it too, unless it is being imported
        if vars(owner).get(name) is original:
            setattr(owner, name, wrapper)


def _call(module: str, function: str, *args: Any) -> Any:
    global _missing
    try:
        found = None if _missing else __import__(f"ranklog._intercept.{module}", fromlist=[function])
    except ImportError as error:
        found = None
        _missing = True
        what = "intercepted" if _intercepts else "watched"
        advice = "Install ranklog there, or ranklog-client"
        print(f"ranklog: nothing is {what} in {sys.executable}: {error}. {advice}.", file=sys.stderr)
    return found and getattr(found, function)(*args)

"""Warns of an SDK that is left alone, and lists it with every run that this process opens."""

import atexit

from .._base import RanklogError, suppress, warn_once
from .._launch import launchers
from .._run import opening
from .._run.access import member_of
from .._run.handle import Run
from .._run.registry import members

_warnings: dict[str, str] = {}


def left_alone(sdk: str, error: Exception) -> None:
    _warnings[sdk] = f"{sdk} cannot be intercepted, so it is left alone and logs by itself: {error}"
    warn_once(sdk, _warnings[sdk])
    atexit.register(_list_at_exit)


def list_with(run: Run) -> None:
    for sdk, warning in _warnings.items():
        member_of(run).ignore(sdk, warning)


def _list_at_exit() -> None:
    """A job with no run gets an empty one, so that `ranklog show` can say why."""
    with suppress(RanklogError, OSError):
        if not members and not (launch := launchers.detect()).worker and launch.rank == 0:
            run = opening.init(backends=[], world_size=1, capture=["command", "host"])
            list_with(run)
            run.finish()

"""Finds backends by name, among the entry points of the group `ranklog.backends`."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from .._base import RanklogError, suppress
from .._contract.fields import BACKEND_NAME
from .._contract.privacy import Privacy
from .._contract.protocol import NOTIFY
from .backend import Backend
from .comet import Comet
from .wandb import Wandb

_VENDORS: dict[str, Wandb | Comet] = {"wandb": Wandb(), "comet": Comet()}
AUTOMATIC: dict[str, Backend] = dict(_VENDORS)
"""A job that names no backend gets those of these that it has a key for, and is spared the slow search."""

loaded = dict(AUTOMATIC)


def names() -> list[str]:
    return list(dict.fromkeys([*AUTOMATIC, *sorted(_entry_points())]))


def get(name: str) -> Backend:
    if name == NOTIFY:
        raise RanklogError(f"{name!r} is not a backend; set RANKLOG_NOTIFY to get notifications")
    if not isinstance(name, str) or (name not in loaded and name not in _entry_points()):
        raise RanklogError(f"{name!r} is not a backend; choose from {', '.join(names())}, or install its package")
    if name not in loaded:
        point = _entry_points()[name]
        try:
            backend = point.load()()
        except (Exception, SystemExit) as error:  # another package's code may raise anything
            raise RanklogError(f"cannot load the backend {name!r} from {point.value}: {error!r}") from error
        if not (isinstance(backend, Backend) and hasattr(backend, "connection")):
            raise RanklogError(f"the backend {name!r}, {point.value}, is no `ranklog.Backend` with a `connection`")
        loaded[name] = backend
    return loaded[name]


def find(name: str) -> Backend | None:
    """For a name that was stored with a run, perhaps on another machine."""
    with suppress(RanklogError):
        return get(name)
    return None


def privacy(given: Mapping[str, Mapping[str, Any]] | None = None) -> dict[str, Privacy]:
    """Of both vendors, since `ranklog sync` may send the run to either. `given` holds the script's own switches."""
    found = {name: vendor.privacy((given or {}).get(name, {})) for name, vendor in _VENDORS.items()}
    return {name: switches for name, switches in found.items() if switches != Privacy()}


@functools.cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="ranklog.backends") if re.match(BACKEND_NAME, point.name)}

"""Hands what the hooks have seen to the runs of this process."""

import importlib
from collections import deque
from collections.abc import Callable

from ..._base import import_hook
from ..._contract.training import Evidence

Listener = Callable[[Evidence], bool]
"""Returns whether its run is the training's own, and not one that only watches or whose work is done."""

listeners: list[Listener] = []
_unclaimed: deque[Evidence] = deque(maxlen=32)
"""A rank that never calls `init()` joins its launch's run late, and the first looks matter most."""


def listen(listener: Listener) -> None:
    earlier = list(_unclaimed.copy())
    listeners.append(listener)
    if any([listener(evidence) for evidence in earlier]):  # noqa: C419
        _unclaimed.clear()
    import_hook.when_imported("torch", lambda _: importlib.import_module(".hooks", __package__).install())


def stop(listener: Listener) -> None:
    if listener in listeners:
        listeners.remove(listener)


def tell(evidence: Evidence) -> None:
    if not any([listener(evidence) for listener in list(listeners)]):  # noqa: C419
        _unclaimed.append(evidence)


def after_fork() -> None:
    listeners.clear()
    _unclaimed.clear()

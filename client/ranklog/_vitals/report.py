"""Gathers what one writer's heartbeats say of its process."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from msgspec import structs

from .._contract.vitals import Gpu, Memory, Pulse, Stack
from . import crashes, memory, native_stderr, stacks
from .timers import Timers

if TYPE_CHECKING:
    from .collectives import CollectiveWatcher

_MEMORY_EVERY = 1.0

_watcher: CollectiveWatcher | None = None


def after_fork() -> None:
    global _watcher
    _watcher = None
    crashes.switch_off()
    native_stderr.after_fork()


def gloo_holds_up_main_thread() -> bool:
    return _watcher is not None and _watcher.gloo_holds_up_main_thread()


class Vitals:
    """Beside `timers` and `gpus`, only the sender's thread uses it."""

    def __init__(self, *, is_rank: bool) -> None:
        self.timers = Timers()
        self.memory: Memory | None = None
        self.gpus: tuple[Gpu, ...] = ()
        self.wants_collectives = False
        self._watcher: CollectiveWatcher | None = None
        self._measured = -math.inf if is_rank else math.inf

    def refresh(self, *, in_group: bool) -> None:
        """`in_group` says that the process group exists, and numbers this rank as ranklog does."""
        global _watcher
        if time.monotonic() - self._measured >= _MEMORY_EVERY:
            self.memory = memory.measure()
            self._measured = time.monotonic()
        if in_group and self.wants_collectives and self._watcher is None:
            from .collectives import CollectiveWatcher  # so that it adds nothing to the time of init()

            self._watcher = _watcher = _watcher or CollectiveWatcher()

    @property
    def is_aborting(self) -> bool:
        return self._watcher is not None and self._watcher.is_aborting

    def pulse(self) -> Pulse | None:
        return self._watcher.pulse() if self._watcher else None

    def stack(self, *, resting: bool) -> Stack:
        trace = self._watcher.trace() if self._watcher else None
        return structs.replace(stacks.of_main_thread(resting=resting), trace=trace, aborting=self.is_aborting)

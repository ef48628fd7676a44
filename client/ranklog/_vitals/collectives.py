"""Looks at the main thread about ten times a second, to count how often it waits for other ranks.

A share of a rank's own time needs no clocks that agree. The rank that the others wait for is the one that never waits.
"""

import random
import sys
import threading
import time
from collections import Counter, deque
from types import FrameType

from .._base import suppress, warn_once
from .._contract.vitals import Frame, Pulse, Trace
from . import crashes, flight_recorder, pipelines, stacks
from .flight_recorder import Glance

_PAUSE = 0.1
_MOST_OF_A_CORE = 0.002
_PLACES_KEPT = 100
_FEW_CALLS = 2
_MAY_WAIT = ("/torch/distributed/", "/torch/autograd/", "/torch/nn/parallel/", "/torch/_ops.py")
_NOT_RECORDED = ("send", "recv", "monitored_barrier", "_wait_batch_p2p")  # by gloo


class CollectiveWatcher:
    """One for the process, however many runs it is in. At the first surprise from torch, it gives up."""

    def __init__(self) -> None:
        self.is_aborting = False
        self._recorders = flight_recorder.dumps()
        self._glance: Glance | None = None
        self._looks = self._waits = 0
        self._places: deque[Frame] = deque(maxlen=_PLACES_KEPT)
        self._traced: tuple[Glance | None, Trace | None] = None, None
        self._made = 0
        """How many calls the job had made at the last look, while none was recorded."""
        if not self._recorders:
            _say_nothing_is_recorded()
        else:
            with suppress(RuntimeError):  # the interpreter is shutting down
                threading.Thread(target=self._run, name="ranklog-collectives", daemon=True).start()
                crashes.hold_aborts()

    def pulse(self) -> Pulse | None:
        if not (self._recorders and self._glance and self._glance.calls):
            return None
        haunt = next((place for place, _ in Counter(self._places.copy()).most_common(1)), None)
        return Pulse(time.time(), self._glance.calls, self._looks, self._waits, haunt)

    def trace(self) -> Trace | None:
        """None until the counters have stood still from one call to the next."""
        if not (self._recorders and self._glance and self._glance.calls):
            return None
        try:
            now = flight_recorder.glance(self._recorders)
            before, trace = self._traced
            if now != before:
                trace = None
            if trace is None and (now == before or self.is_aborting):
                trace = flight_recorder.trace(self._recorders, flight_recorder.members())
            self._traced = now, trace
        except Exception as error:  # the API is private, and may have changed in any way
            self._give_up(error)
            return None
        return trace

    def gloo_holds_up_main_thread(self) -> bool:
        """A call is in flight, and the thread computes nothing beside it. Any thread may ask."""
        if not (gloo := self._recorders.get("gloo")):
            return False
        try:
            return flight_recorder.glance({"gloo": gloo}).gloo_waits and stacks.main_thread_sleeps()
        except Exception as error:  # as above
            self._give_up(error)
            return False

    def _run(self) -> None:
        chance = random.Random()  # so that the looks do not fall in step with the job
        try:
            while self._recorders:
                began = time.thread_time()
                self._look()
                time.sleep(max(_PAUSE, (time.thread_time() - began) / _MOST_OF_A_CORE) * chance.uniform(0.5, 1.5))
        except Exception as error:  # as above
            self._give_up(error)

    def _look(self) -> None:
        self._glance = glance = flight_recorder.glance(self._recorders)
        if crashes.is_held():
            self.is_aborting |= glance.gloo_waits
            crashes.let_go(at_once=not self.is_aborting)
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        if not glance.calls:
            if self._made > _FEW_CALLS:
                _say_nothing_is_recorded()
            self._made = flight_recorder.calls_made()
        if frame is None or not glance.calls:
            return
        if _waits_on_nccl(glance) or _waits_on_gloo(frame, glance):
            self._waits += 1
        else:
            self._places.append(stacks.own_line(frame))
        self._looks += 1

    def _give_up(self, error: Exception) -> None:
        self._recorders = {}
        crashes.stop_holding()
        warn_once("collectives", f"cannot read torch's flight recorder ({error!r}), so a hang is told by stacks alone")


def _say_nothing_is_recorded() -> None:
    with suppress(RuntimeError, ValueError):  # the group has just gone
        if sys.modules["torch.distributed"].get_rank() == 0:
            advice = "`ranklog doctor` says why"
            warn_once("collectives", f"torch records no collectives, so a hang is told by stacks alone; {advice}")


def _waits_on_nccl(glance: Glance) -> bool:
    """With no timing, only a rank whose GPU runs dry stands out, as behind a slow loader. Pipeline stages all do."""
    if glance.nccl_waits is not None:
        return glance.nccl_waits
    return glance.nccl_is_behind and pipelines.last_stage() is None


def _waits_on_gloo(frame: FrameType, glance: Glance) -> bool:
    """A call in flight is no loss while the thread computes beside it."""
    code = frame.f_code
    if "/torch/distributed/" in code.co_filename and code.co_name in _NOT_RECORDED:
        return True
    awaits_work = "wait" in code.co_names and not code.co_filename.startswith(stacks.STANDARD_LIBRARY)
    return glance.gloo_waits and (awaits_work or any(part in code.co_filename for part in _MAY_WAIT))

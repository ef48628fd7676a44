"""The thread that samples the main thread's stack, and tells of each interval when it is over."""

import random
import resource
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from ..._base import import_hook, suppress
from ..._contract.time_use import MOST_PLACES, Interval, Place, Use
from ..._contract.vitals import Frame
from ..._vitals import report, stacks
from . import marks as marking
from .marks import marks
from .naming import doing

_PAUSE = 0.04
_MOST_OF_A_CORE = 0.0007
_FIRST_MINUTE = 60.0
_SHORTEST_INTERVAL = 2.0
_INTERVALS_AN_AGE = 40
"""Intervals grow with the job's age, so two weeks have about 400, and a kill loses a fortieth at most."""
_PLACED: tuple[Use, ...] = "data", "waiting", "checkpoint", "evaluation"


class _Totals(NamedTuple):
    """The counts that only grow, at one moment."""

    time: float
    loaded: float
    loaded_for_evaluation: float
    steps: int

    @classmethod
    def now(cls) -> "_Totals":
        since = marks.loading_since
        loaded = marks.loaded
        for_evaluation = marks.loaded_for_evaluation
        now = time.time()
        going_on = max(0.0, now - since) if since else 0.0
        if marks.is_evaluating:
            return cls(now, loaded, for_evaluation + going_on, marks.steps)
        return cls(now, loaded + going_on, for_evaluation, marks.steps)


class StackSampler:
    """One for each run that the process is a rank of."""

    def __init__(self, tell: Callable[[Interval], None]) -> None:
        self.gpu_busy: float | None = None
        self._tell = tell
        self._before = _Totals.now()
        self._started = self._before.time
        self._first_step = 0.0
        self._samples: defaultdict[Use, float] = defaultdict(float)
        """The sampled seconds of each use, outside a loader."""
        self._places: defaultdict[tuple[Use, Frame], float] = defaultdict(float)
        self._stopping = threading.Event()
        self._lock = threading.RLock()
        import_hook.when_imported("torch", marking.install)
        with suppress(RuntimeError):  # the interpreter is shutting down
            threading.Thread(target=self._run, name="ranklog-time", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            if not self._stopping.is_set():
                self._stopping.set()
                self._end_interval()

    def _run(self) -> None:
        chance = random.Random()  # so that the samples do not fall in step with the job
        last = time.time()
        cost = 0.0
        while not self._stopping.is_set():
            spent = time.thread_time()
            pause = self._pause(cost) * chance.uniform(0.5, 1.5)
            due = time.time() + pause
            blocked = _times_blocked()
            time.sleep(pause)
            now = time.time()
            is_late = _times_blocked() > blocked + 1
            with self._lock:
                use = self._sample(max(0.0, now - last), due)
                if use:  # a late sample had to wait for the GIL, so the thread was computing when it was due
                    self._samples["training" if is_late and use == "waiting" else use] += max(0.0, now - last)
                age = time.time() - self._started
                length = time.time() - self._before.time
                if length > max(_SHORTEST_INTERVAL, age / _INTERVALS_AN_AGE) and not self._stopping.is_set():
                    self._end_interval()
            last = now
            cost = 0.9 * cost + 0.1 * min(time.thread_time() - spent, 0.001)

    def _pause(self, cost: float) -> float:
        """The time until the next sample.

        A trial run needs as many samples as a long one, so the first minute of steps gets them at any cost.
        """
        is_young = time.time() - max(self._started, marks.first_step) < _FIRST_MINUTE
        return _PAUSE if is_young else max(_PAUSE, cost / _MOST_OF_A_CORE)

    def _sample(self, seconds: float, due: float) -> Use | None:
        """Return what the main thread is doing, or None in a loader, whose time is known."""
        if not self._first_step and marks.steps > self._before.steps:
            self._first_step = marks.first_step if not self._before.steps else marks.last_step
        if (frame := sys._current_frames().get(threading.main_thread().ident or 0)) is None:
            return None
        if not marks.loading_since and marks.was_loading_at(due):
            return None
        is_loading = marks.loading_since is not None
        if is_loading:
            use: Use = "evaluation" if marks.is_evaluating else "data"
        else:
            use = _doing(frame)
        if use in _PLACED:
            self._places[use, stacks.own_line(frame)] += seconds
        return None if is_loading else use

    def _end_interval(self) -> None:
        before = self._before
        now = _Totals.now()
        steps = now.steps - before.steps
        places = [Place(use, frame, seconds) for (use, frame), seconds in self._places.items()]
        places.sort(key=lambda place: -place.seconds)
        interval = Interval(
            began=before.time,
            ended=now.time,
            seconds=_shared_out(self._samples, before, now),
            places=places[:MOST_PLACES],
            steps=steps,
            first_step=(self._first_step or marks.last_step) if steps else 0.0,
            last_step=marks.last_step if steps else 0.0,
            gaps=[(began, ended) for began, ended in marks.gaps.copy() if ended > before.time - _SHORTEST_INTERVAL],
            gpu_busy=self.gpu_busy,
            has_workers=marks.has_workers,
        )
        self._before = now
        self._first_step = 0.0
        self._samples = defaultdict(float)
        self._places = defaultdict(float)
        if now.time > before.time:
            self._tell(interval)


def _times_blocked() -> int:
    """How often this thread has blocked. A sleep counts once, and a wait for the GIL after it once more."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _doing(innermost: FrameType) -> Use:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(innermost))
    functions = ((code.co_filename, code.co_name) for code in codes if code not in marks.around_the_loop)
    found = doing(functions, is_evaluating=marks.is_evaluating, is_in_a_pause=marks.is_in_a_pause)
    if found == "backward":
        return "waiting" if report.gloo_holds_up_main_thread() else "training"
    return found


def _shared_out(samples: dict[Use, float], before: _Totals, now: _Totals) -> dict[Use, float]:
    """The interval's seconds by use. The loaders' time is known, and the samples share out the rest."""
    length = max(0.0, now.time - before.time)
    data = min(length, max(0.0, now.loaded - before.loaded))
    evaluation = min(length - data, max(0.0, now.loaded_for_evaluation - before.loaded_for_evaluation))
    seconds = defaultdict[Use, float](float, {"data": data, "evaluation": evaluation})
    samples = samples or {"training": 1.0}
    scale = (length - data - evaluation) / sum(samples.values())
    for use, sampled in samples.items():
        seconds[use] += scale * sampled
    return {use: each for use, each in seconds.items() if each > 0}

"""What the main thread notes by itself, where a sample of its stack would mislead or could not tell.

A sampler gets the GIL late while Python code runs, and would miss most of a loader's decoding. So that is timed.
"""

import functools
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from types import CodeType
from typing import Any

from ..._base import suppress, torch_compile

_LEAST_GAP = 2.0
_GAP_IN_STEPS = 10
_OVERDUE = 1.5


class Marks:
    """The main thread writes these, and samplers only read them."""

    def __init__(self) -> None:
        self.loading_since: float | None = None
        self.last_loading = 0.0, 0.0
        self.loaded = self.loaded_for_evaluation = 0.0
        """Seconds, in all."""
        self.has_workers = False
        self.steps = 0
        self.first_step = self.last_step = 0.0
        self.gaps: deque[tuple[float, float]] = deque(maxlen=16)
        self.around_the_loop: set[CodeType] = set()
        """The functions that were running at a step. Whatever their names say, they train."""
        self._usual_step: float | None = None
        self._batches_without_gradients = 0
        self._evaluated: Callable[[], Any] = lambda: None

    @property
    def is_in_a_pause(self) -> bool:
        """The next step is overdue. Whatever comes within every step is training, be it in `eval()` or so named."""
        return self._usual_step is None or time.time() - self.last_step > _OVERDUE * self._usual_step

    @property
    def is_evaluating(self) -> bool:
        return self._looks_like_evaluation and self.is_in_a_pause

    @property
    def _looks_like_evaluation(self) -> bool:
        """Since the last step, a module was put into `eval()` and left so, or batches are read under `no_grad`."""
        module = self._evaluated()
        return self._batches_without_gradients > 1 or (module is not None and not module.training)

    def was_loading_at(self, moment: float) -> bool:
        """Whether the moment lies within the loading of the last batch."""
        began, ended = self.last_loading
        return began <= moment <= ended

    def note_step(self) -> None:
        now = time.time()
        before = self.last_step
        self.steps = self.steps + 1
        self.first_step = self.first_step or now
        self.last_step = now
        self._evaluated = type(None)
        self._batches_without_gradients = 0
        if self.steps.bit_count() == 1:  # at 1, 2, 4, 8 and so on
            self.around_the_loop |= {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
        if not before:
            return
        usual = now - before if self._usual_step is None else self._usual_step
        if now - before > max(_LEAST_GAP, _GAP_IN_STEPS * usual) and self.steps > _GAP_IN_STEPS:
            self.gaps.append((before, now - usual))
        self._usual_step = 0.9 * usual + 0.1 * min(now - before, 3 * usual + 0.001)  # one pause barely moves it

    def note_batch(self, seconds: float, *, has_workers: bool, has_gradients: bool) -> None:
        self._batches_without_gradients = 0 if has_gradients else self._batches_without_gradients + 1
        if self.is_evaluating:
            self.loaded_for_evaluation += seconds
        else:
            self.loaded = self.loaded + seconds
            self.has_workers = has_workers

    def note_eval(self, module: Any) -> None:
        """Note a call of `eval()`. Before the first step it does not count: it may freeze a teacher or some layers."""
        if module.training and self.steps and not self._looks_like_evaluation:
            self._evaluated = weakref.ref(module)


marks = Marks()
_is_installed = False


def after_fork() -> None:
    marks.__init__()  # type: ignore[misc]


def install(torch: Any) -> None:
    global _is_installed
    if _is_installed:
        return
    with suppress(AttributeError, KeyError):  # a torch with no such parts, or one that is still being imported
        iterator = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        is_compiling = torch.compiler.is_compiling
        next_batch = iterator.__next__
        put_in_eval = torch.nn.Module.eval
        _is_installed = True

        @functools.wraps(next_batch)
        def timed(self: Any) -> Any:
            if is_compiling() or marks.loading_since or threading.current_thread() is not threading.main_thread():
                return next_batch(self)
            marks.loading_since = began = time.time()
            try:
                return next_batch(self)
            finally:
                marks.loading_since = None
                marks.last_loading = (began, time.time())
                has_workers = bool(getattr(self, "_num_workers", 0))
                marks.note_batch(time.time() - began, has_workers=has_workers, has_gradients=torch.is_grad_enabled())

        @functools.wraps(put_in_eval)
        def noted(self: Any) -> Any:
            if not is_compiling():
                marks.note_eval(self)
            return put_in_eval(self)

        def stepped(optimizer: object, args: object, kwargs: object) -> None:
            if not is_compiling():
                marks.note_step()

        iterator.__next__ = torch_compile.uncompiled(timed)
        torch.nn.Module.eval = torch_compile.uncompiled(noted)
        register(torch_compile.uncompiled(stepped))
        torch_compile.tell_torch()

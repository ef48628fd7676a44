"""One kind of data that goes beside the metrics, with a thread and a back-off of its own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ranklog._base import back_off

from ..backends import BusyError
from .failures import describe_error


class SideTask:
    """Runs one call at a time, and remembers how the last one went."""

    def __init__(self, name: str, clock: Callable[[], float], *, aside: bool) -> None:
        """Without `aside`, a task runs at once. That keeps the order of calls that an SDK only queues."""
        self.error: BaseException | None = None
        self.failures = 0
        self.started = 0.0
        self._name = name
        self._clock = clock
        self._aside = aside
        self._thread = ThreadPoolExecutor(1)
        self._task: Future[None] | None = None
        self._retry_at = 0.0

    @property
    def busy(self) -> bool:
        return self._task is not None

    @property
    def ready(self) -> bool:
        return not self.busy and self._clock() >= self._retry_at

    @property
    def trouble(self) -> str | None:
        return f"{self._name} must wait: {describe_error(self.error)}" if self.error else None

    def start(self, task: Callable[[], None]) -> None:
        """The task moves its own mark in the progress, so one that fails is simply made again."""
        self._task = self._thread.submit(task)
        self.started = self._clock()
        self.collect(0 if self._aside else None)

    def collect(self, timeout: float | None = 0) -> None:
        if self._task and wait([self._task], timeout).done:
            self.error = self._task.exception()
            self._task = None
            self.failures = self.failures + 1 if self.error else 0
            if self.error:
                asked = self.error.retry_after if isinstance(self.error, BusyError) else 0
                self._retry_at = self._clock() + (asked or back_off(self.failures, 60))

"""Workers of Ray Train and trials of Ray Tune. Each is a function on a thread of a process that Ray started earlier.

Ray's public context has no id for a training run, and tells nobody when the function ends, so this reads private names.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

_watched = threading.local()


class RayWorker(NamedTuple):
    """This process's place in one training run or trial."""

    job: str
    attempt: str
    """Differs between the job's restarts."""
    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    may_restart: bool
    experiment: str | None = None
    """Set for a trial."""


def find() -> RayWorker | None:
    if context := _train_context():
        place = context.distributed_context
        run = context.train_run_context
        attempt = context.execution_context.synchronization_actor._actor_id.hex()  # each group of workers has its own
        ranks = place.world_rank, place.world_size, place.local_rank, place.local_world_size
        return RayWorker(f"ray/{run.run_id}", attempt, *ranks, run.run_config.failure_config.max_failures != 0)
    if (session := _session()) and session.trial_info:
        job = f"ray/{session.experiment_name}/{session.trial_id}"
        size = session.world_size or 1
        ranks = session.world_rank or 0, size, session.local_rank or 0, session.local_world_size or size
        return RayWorker(job, os.environ.get("MASTER_PORT", ""), *ranks, False, session.experiment_name)
    return None


def when_the_function_ends(callback: Callable[[BaseException | None], None]) -> None:
    """Call back with its exception, if this is the function's thread. Ray catches that, and then kills the process."""
    thread: Any = threading.current_thread()
    context = _train_context()
    runner = context and context.execution_context.training_thread_runner
    errors: list[BaseException] = []
    if hasattr(_watched, "mark") or not (runner._thread is thread if runner else hasattr(thread, "_error_queue")):
        return
    if not runner:
        propagate = thread._propagate_exception

        def note(error: BaseException) -> None:
            errors.append(error)
            callback(error.__cause__ or error)
            propagate(error)

        thread._propagate_exception = note

    def at_the_end() -> None:
        error = runner.get_error() if runner else None
        if not errors:
            callback(getattr(error, "_base_exc", error))

    # A thread's locals are dropped on that thread, while it still counts as alive.
    _watched.mark = _Mark()
    weakref.finalize(_watched.mark, at_the_end).atexit = False


class _Mark:
    """Lives as long as one thread."""


def _train_context() -> Any:
    return getattr(sys.modules.get("ray.train.v2._internal.execution.context"), "_train_context", None)


def _session() -> Any:
    """Tune's, or that of the first version of Train."""
    return getattr(sys.modules.get("ray.train._internal.session"), "_session", None)

"""Notes how a rank's part in a run has ended, so that a later launch knows whether it may continue that run."""

import sys

from .._base import Home
from .._contract.protocol import Ending, Hello
from .._launch.launch import Launch
from .._launch.requeues import JobRuns
from .._launch.tasks import Question
from .._launch.wrapper import Wrapper


class Outcomes:
    """For the launches under the same `ranklog run`, and for those after a requeue."""

    def __init__(self, home: Home, launch: Launch, question: Question | None) -> None:
        self._wrapper = Wrapper.find(home)
        self._speaks_for_launch = launch.rank == 0
        self._common_id = question.common_id if question else None

    def begin(self, hello: Hello) -> None:
        if self._wrapper:
            self._wrapper.take_seat(hello.run.id, hello.launcher, hello.rank)

    def end(self, hello: Hello, ending: Ending) -> None:
        has_finished = ending.kind == "finished"
        if self._wrapper and has_finished:
            self._wrapper.give_up_seat(hello.run.id, hello.launcher, hello.rank)
        elif self._wrapper:
            self._wrapper.take_seat(hello.run.id, hello.launcher, hello.rank, has_failed=True)
        is_unwinding = sys.exc_info()[1] is not None  # finish() in a `finally`, and this note cannot be taken back
        if hello.slurm and self._speaks_for_launch and has_finished and not is_unwinding:
            JobRuns().note_finished(self._common_id or hello.run.id)

"""A task of srun or mpirun that does not know yet whether it is a rank. `_launch/tasks.py` has the rules."""

import json
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from .._base import digest, until
from .._contract.limits import Limits
from .._contract.protocol import RunSpec
from .._contract.records import Attachments, Config, Labels, Parts, Record, Values
from .._launch import launchers
from .._launch.tasks import Inquiry, TaskAnswer
from .._log.output import Output
from .._send.writer import Writer

_FOR_A_GROUP = 60.0  # after its first value, since a script may log a fact or two before it forms one
_FOR_TASK_0 = 30.0  # in flush() and finish(), which need an answer
_AFTER_A_FAILURE = 3.0
_PAUSE = 0.05
_MOST_VERSIONS = 100


class Fingerprint:
    """A digest of a task's command, project, name and config, kept up to date until it logs its first value."""

    def __init__(self, spec: RunSpec) -> None:
        self._parts: dict[str, int] = {}
        self._sum = 0
        self.versions: deque[str] = deque(maxlen=_MOST_VERSIONS)
        """Another task may have got less far with its config, or leave it to task 0."""
        self.began_training: float | None = None
        self._update({"command": sys.argv, "project": spec.project})
        if spec.named:
            self._update({"name": spec.name})

    @property
    def current(self) -> str:
        return f"{self._sum:x}"

    @property
    def is_bare(self) -> bool:
        """It has neither a name nor a config."""
        return self._parts.keys() == {"command", "project"}

    def note(self, record: Record) -> None:
        if self.began_training is not None:
            return
        if isinstance(record, Config):
            self._update({f"config/{key}": value for key, value in record.data.items()})
        elif isinstance(record, Labels) and record.name:
            self._update({"name": record.name})
        elif isinstance(record, Values | Parts | Attachments):
            self.freeze()

    def freeze(self) -> None:
        self.began_training = self.began_training or time.monotonic()

    def _update(self, parts: dict[str, Any]) -> None:
        """The digest is a sum, so the order of the calls does not matter."""
        total = self._sum
        for name, value in parts.items():
            text = json.dumps([name, value], sort_keys=True, default=repr)
            number = int.from_bytes(digest(text.encode())[:16], "big")
            total += number - self._parts.get(name, 0)
            self._parts[name] = number
        self._sum = total
        self.versions.append(self.current)


class _DescribedOutput(Output):
    """Shows each record to a description."""

    def __init__(
        self, open_writer: Callable[[], Writer | None], limits: Limits, description: Fingerprint, *, strict: bool
    ) -> None:
        super().__init__(open_writer, limits, strict=strict)
        self._description = description

    def write(self, record: Record, count: int = 1, writer: Writer | None = None) -> None:
        self._description.note(record)
        super().write(record, count, writer)


class Undecided:
    """Looks for the answer, and calls `settle` once with it."""

    def __init__(
        self, inquiry: Inquiry, spec: RunSpec, world_size: int | None, settle: Callable[[TaskAnswer], None]
    ) -> None:
        self.inquiry = inquiry
        self.description = Fingerprint(spec)
        self.is_settled = False
        self._question = inquiry.question
        self._given_world_size = world_size
        self._settle = settle
        self._looking = threading.RLock()

    @property
    def holds_back(self) -> bool:
        """Task 0 lacks only its world size, so it can send meanwhile."""
        return self._question.rank > 0 and not self.is_settled

    def output(self, open_writer: Callable[[], Writer | None], limits: Limits, *, strict: bool) -> Output:
        return _DescribedOutput(open_writer, limits, self.description, strict=strict)

    def look(self, *, patience: float | None = None) -> bool:
        """Return whether it is settled. With `patience`, no group is waited for, and task 0 only that long."""
        with self._looking:
            if not self.is_settled:
                is_alone = self._for_task_0() if self._question.rank == 0 else self._for_another(patience)
                answer = self.inquiry.answer if is_alone is None else self.inquiry.decide(is_alone=is_alone)
                if answer and not self.is_settled:  # a signal handler may have come in between
                    self._settle(answer)
                    self.is_settled = True
            return self.is_settled

    def hurry(self, timeout: float) -> None:
        """The script wants its values delivered now."""
        self.description.freeze()
        until(lambda: self.look(patience=_FOR_TASK_0) or not self.holds_back, timeout, pause=_PAUSE)

    def conclude(self, *, has_failed: bool) -> None:
        """A task that has failed must not keep its peers waiting."""
        self.hurry(_AFTER_A_FAILURE if has_failed else _FOR_TASK_0)
        self.look(patience=0.0)

    def _for_task_0(self) -> bool | None:
        description = self.description
        trains = description.began_training is not None  # first, so that no version comes after it
        if self._question.is_id_given:
            self.inquiry.post_descriptions([self._question.first_id], are_all=True)
        else:
            news = [description.versions.popleft() for _ in range(len(description.versions))]
            self.inquiry.post_descriptions(news, are_all=trains)
        if size := self._world_size():
            return self._is_apart(size)
        # Another task may still compare itself with a description that is not whole yet.
        return self.inquiry.are_others_alone() if trains else None

    def _for_another(self, patience: float | None) -> bool | None:
        question = self._question
        began = self.description.began_training
        if size := self._world_size():
            return self._is_apart(size)
        if (earlier := self.inquiry.earlier_answer()) is not None:
            return earlier
        if question.is_id_given and self.inquiry.is_like_task_0(question.first_id):
            return False
        if began is None:
            return None
        own = question.first_id if question.is_id_given else self.description.current
        is_alike = self.inquiry.is_like_task_0(own)
        has_twin = self.inquiry.has_twin(own)
        if is_alike:
            return False
        if patience is None:
            patience = _FOR_A_GROUP
        elif is_alike is False or not (question.is_shared or launchers.detect().first_node):
            patience = 0.0
        if time.monotonic() - began < patience:
            return None
        if is_alike is False or self.inquiry.has_heard_of_task_0():
            return True
        # Task 0 calls no tracker, or its messages do not reach this node.
        return not (question.is_id_given or self.description.is_bare or has_twin)

    def _is_apart(self, world_size: int) -> bool:
        """A group of only some tasks is not sure to hold task 0."""
        return world_size == 1 or world_size < self._question.tasks

    def _world_size(self) -> int | None:
        return self._given_world_size or launchers.world_size()

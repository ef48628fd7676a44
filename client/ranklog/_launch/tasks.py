"""Tells whether a task of srun or mpirun is a rank of task 0's training, or trains alone.

A process group says so at once. But a script may call `init()` before it forms one, and DDP ranks differ in their names
and seeds just as unrelated trainings do. So such a task gets a first id, and its run stays an open question:

- It is a rank once it has a process group, or if it has task 0's command, name, project and config when it first logs.
- It is alone if it differs, and has trained for a while with no process group.

Task 0 is rank 0 of its run either way. The tasks leave each other messages, so none waits in `init()` or `log()`.
"""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from .._base import Home, claims
from . import launchers, meetings, schedulers
from .launch import Launch
from .run_ids import Identity, Request, name_for
from .stores import FileStore

_GIVEN = "given"


class TaskAnswer(NamedTuple):
    """The run that a task writes to."""

    id: str
    is_alone: bool


class Question(Struct, frozen=True):
    """One task's place in one run. A handle carries it to the processes that the task starts."""

    root: str
    start: str
    """Tells this start of the tasks from a requeue."""
    rank: int
    tasks: int
    common_id: str
    """What the run would be called if all tasks were its ranks."""
    first_id: str
    is_shared: bool
    """Whether the messages are in the shared home."""
    is_id_given: bool


class Inquiry:
    """Reads and leaves the messages that answer a question."""

    def __init__(self, question: Question, home: Home) -> None:
        self.question = question
        self._store = _store(question.root, home, is_shared=question.is_shared)
        self._run = f"{question.start}/{_GIVEN if question.is_id_given else question.common_id}"
        self._answer = f"{question.start}/{question.common_id}/answer/{question.rank}"

    @property
    def guess(self) -> TaskAnswer:
        """It holds if the process is killed before there is an answer."""
        question = self.question
        return TaskAnswer(question.first_id, question.rank > 0 and question.first_id != question.common_id)

    @property
    def answer(self) -> TaskAnswer | None:
        """It may come from a process that this task has started."""
        kind, _, id = (self._store.look_up(self._answer) or "").partition(" ")
        return TaskAnswer(id, kind == "alone") if id else None

    def decide(self, *, is_alone: bool) -> TaskAnswer:
        question = self.question
        offer = f"alone {self._id_alone()}" if is_alone else f"rank {self._id_of_ranks()}"
        kind, _, id = self._store.agree(self._answer, offer).partition(" ")
        if question.rank > 0:
            self._store.agree(f"{question.start}/{question.rank} was", kind)
            self._store.agree(f"{self._run}/some task is {kind}", "yes")
        return TaskAnswer(id, kind == "alone")

    def earlier_answer(self) -> bool | None:
        """Whether this task is alone, if its first run tells. Tasks that are alone go on at their own pace."""
        kind = self._store.look_up(f"{self.question.start}/{self.question.rank} was")
        if kind == "alone":
            return True
        return False if kind and self.question.is_id_given else None

    # What task 0 says, and hears.

    def post_descriptions(self, descriptions: Iterable[str], *, are_all: bool) -> None:
        for description in descriptions:
            self._store.agree(f"{self._run}/task 0 is/{description}", "yes")
        self._store.agree(f"{self._run}/task 0 has {'said all' if are_all else 'begun'}", "yes")

    def are_others_alone(self) -> bool | None:
        """None until one of them knows."""
        if self._store.look_up(f"{self._run}/some task is rank"):
            return False
        return True if self._store.look_up(f"{self._run}/some task is alone") else None

    # What the other tasks hear.

    def is_like_task_0(self, description: str) -> bool | None:
        """None while task 0 has not come, or may yet add to its config."""
        # These come first, since they are posted last.
        has_said_all = self._store.look_up(f"{self._run}/task 0 has said all")
        has_begun = self._store.look_up(f"{self._run}/task 0 has begun")
        if self._store.look_up(f"{self._run}/task 0 is/{description}"):
            return True
        began_otherwise = has_begun and self._id_of_task_0() != self.question.first_id
        return False if has_said_all or began_otherwise else None

    def has_heard_of_task_0(self) -> bool:
        return self._id_of_task_0() is not None

    def has_twin(self, description: str) -> bool:
        """Whether another task that asks has this description too."""
        rank = str(self.question.rank)
        if self._store.agree(f"{self._run}/first like/{description}", rank) != rank:
            self._store.agree(f"{self._run}/several like/{description}", "yes")
        return self._store.look_up(f"{self._run}/several like/{description}") is not None

    def _id_of_task_0(self) -> str | None:
        return self._store.look_up(_key_of_task_0(self.question.start, self.question.common_id))

    def _id_of_ranks(self) -> str:
        return self._id_of_task_0() or self.question.common_id

    def _id_alone(self) -> str:
        """The script may have read the first id, so it stays unless another task may have it too."""
        question = self.question
        if question.rank == 0 or question.is_id_given or question.first_id != question.common_id:
            return question.first_id
        is_free = self._id_of_task_0() not in (None, question.common_id)
        if is_free and self._store.agree(f"keeps/{question.common_id}", str(question.rank)) == str(question.rank):
            return question.common_id
        return _own_id(question.common_id, question.rank)


def place(launch: Launch, home: Home, common: Identity, request: Request) -> tuple[Identity, Question | None]:
    """A task's identity for now, and the question that is still open."""
    meeting = meetings.of(launch, home)
    root = meeting.root
    start = _start()
    is_shared = _can_share(root, launch)
    store = _store(root, home, is_shared=is_shared)
    is_id_given = bool(request.id or request.id_from_environment)
    id = common.id
    if launch.worker:  # it follows its task
        id = store.look_up(f"first id/{id}/{request.rank}") or id
    elif (request.world_size or launchers.world_size() or 0) > 1:
        return _renamed(common, store.look_up(_key_of_task_0(start, id)) or id, request), None
    elif not is_id_given:
        id = _first_id(store, start, id, request)
        meeting.tickets[id] = meeting.tickets[common.id]
        common = _as_requested(common, common.id, request)  # another task may have been first to name it
    question = Question(
        root=root,
        start=start,
        rank=request.rank,
        tasks=request.world_size or launch.world_size or 1,
        common_id=common.id,
        first_id=id,
        is_shared=is_shared,
        is_id_given=is_id_given,
    )
    if request.rank == 0 and not launch.worker:
        store.agree(_key_of_task_0(start, common.id), id)
    return _renamed(common, id, request), question


def answer_below(question: Question, launch: Launch, home: Home) -> TaskAnswer | None:
    """For a process that has got a task's handle. The ranks that a task spawns show by their numbers what it is."""
    if question.start != _start():  # the handle is from a checkpoint
        return None
    inquiry = Inquiry(question, home)
    if launch.worker or launch.is_srun_or_mpirun_task or launch.launcher == "script":
        return inquiry.answer
    return inquiry.decide(is_alone=launch.task is None)


def _first_id(store: FileStore, start: str, common_id: str, request: Request) -> str:
    """Tasks that look alike get the same. These messages outlast a requeue, so each task comes back to its own run."""
    id = _own_id(common_id, request.rank)
    if store.look_up(f"{start}/{request.rank} was") != "alone":
        description = claims.name_of(sys.argv, request.fingerprint())
        if store.agree(f"first description/{common_id}", description) == description:
            id = common_id
    return store.agree(f"first id/{common_id}/{request.rank}", id)


def _renamed(common: Identity, id: str, request: Request) -> Identity:
    return common if id == common.id else _as_requested(common, id, request)


def _as_requested(common: Identity, id: str, request: Request) -> Identity:
    return Identity(id, request.name or name_for(id), request.project, request.name is not None, common.source)


def _own_id(common_id: str, rank: int) -> str:
    return claims.name_of(common_id, rank)[:12]


def _key_of_task_0(start: str, common_id: str) -> str:
    return f"{start}/{common_id}/id of task 0"


def _start() -> str:
    facts = launchers.facts()
    task = schedulers.task_of(facts, facts.process)
    return f"{task and task.key}/{schedulers.requeues()}/{schedulers.srun_port()}"


def _can_share(root: str, launch: Launch) -> bool:
    """A requeue may move the tasks of one node to another."""
    return (launch.several_nodes or launch.launcher == "srun") and FileStore(f"tasks/{root}").is_usable()


def _store(root: str, home: Home, *, is_shared: bool) -> FileStore:
    return FileStore(f"tasks/{root}", None if is_shared else home)

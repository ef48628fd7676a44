"""Captures what your code logs, in your own tests. No daemon starts, and nothing is written or sent.

with ranklog.testing.capture() as runs:
    train()
assert runs[0].history("loss")[-1][1] < 0.1
"""

import contextlib
import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast
from unittest import mock

import msgspec

from ._base import until
from ._contract import records
from ._contract.limits import Limits
from ._contract.protocol import Ending
from ._contract.queries import History
from ._contract.records import Attachments, Blob, Config, Files, Parts, RowValue, Summary, Values
from ._contract.views import Receipt, Row
from ._log.encoder import Encoder
from ._log.output import Output
from ._run import identifying, opening, registry
from ._run.member import Member
from ._run.reads import COMMIT_WAIT, Reads
from ._run.roles import JoinArgs, RunRef
from ._send.writer import Writer

__all__ = ["CapturedRun", "capture"]


class CapturedRun:
    """What this process logged to one run. Other processes' values are not seen, so nothing is reduced."""

    def __init__(self, ref: RunRef) -> None:
        self.id = ref.spec.id
        self.name = ref.spec.name
        self.project = ref.spec.project
        self.config: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}
        self.files: list[str] = []
        """The names of its files and artifacts."""
        self.state = "running"
        self._series: dict[str, dict[int, RowValue]] = {}

    def history(self, key: str) -> list[tuple[int, Any]]:
        return msgspec.to_builtins(sorted(self._series.get(key, {}).items()))  # type: ignore[no-any-return]

    def latest(self) -> dict[str, Any]:
        return {key: self.history(key)[-1][1] for key in self._series}


class _Memory:
    """Stands in for a writer and its spool, behind the real encoder."""

    world_size = None

    def __init__(self, run: CapturedRun) -> None:
        self.spool = self.contents = self
        self.deferred: deque[Callable[[], bool]] = deque()
        self._run = run

    def append(self, payload: bytes) -> None:
        record = records.decode(payload)
        match record:
            case Values() | Attachments():
                for key, value in record.data.items():
                    self._run._series.setdefault(key, {})[record.step] = value
            case Parts():
                for key, part in record.data.items():
                    self._run._series.setdefault(key, {})[record.step] = part.value
            case Config():
                self._run.config |= record.data
            case Summary():
                self._run.summary |= record.data
            case Files():
                self._run.files.append(record.name)

    def add(self, source: BinaryIO, name: str, size: int, limit: int) -> Blob:
        return Blob(hashlib.sha256(source.read()).hexdigest(), size, name)

    def add_large(self, file: Path, name: str, limit: int, *, is_ours: bool = False) -> Blob:
        return Blob(os.urandom(32).hex(), file.stat().st_size, name)

    def wait_for_lent(self, blobs: object) -> Receipt:
        return Receipt(is_settled=True)

    def note_ending(self, ending: Ending) -> None:
        if self._run.state != "failed":
            self._run.state = ending.kind

    def write_landed(self) -> None:
        pass

    def save_status(self) -> None:
        pass

    def declare_rank0_only(self) -> None:
        pass


class _ReadsFromMemory(Reads):
    """Answers from what this process has logged."""

    def __init__(self, member: Member, run: CapturedRun) -> None:
        super().__init__(member)
        self.stop_requested = False
        self._member = member
        self._captured = run

    def latest(self) -> dict[str, RowValue]:
        self._member.flush(COMMIT_WAIT)
        return {key: series[max(series)] for key, series in self._captured._series.items()}

    def summary_value(self, key: str) -> Any:
        return self.latest()[key]

    def history(self, query: History) -> list[Row]:
        self._member.flush(COMMIT_WAIT)
        key = query.key or ""
        is_own = query.rank in (None, self._member.rank) and query.attempt in (None, 1)
        points = sorted(self._captured._series.get(key, {}).items()) if is_own else []
        return [Row(key, step, value, 1, 1, 0.0) for step, value in points if query.after is None or step > query.after]

    def request_stop(self) -> None:
        self.stop_requested = True


class _CapturingMember(Member):
    """A member that keeps its records in memory, and reaches no daemon."""

    has_daemon = False
    runs: list[CapturedRun]

    def __init__(self, ref: RunRef, joining: JoinArgs | None, inherited: Member | None) -> None:
        super().__init__(ref, joining, inherited)
        self._run = CapturedRun(ref)
        self._memory = _Memory(self._run)
        self.reads = self._reads = _ReadsFromMemory(self, self._run)
        # Strict, since a test should fail on a value that training would only warn about.
        self.output = Output(self.open_writer, Limits.from_environment(), strict=True)
        self.encoder = Encoder(self.output)
        self.runs.append(self._run)

    @property
    def stop_requested(self) -> bool:
        return self._reads.stop_requested

    def open_writer(self, *, awaits_handshake: bool = False) -> Writer:
        return cast(Writer, self._memory)

    def open_and_handshake(self) -> None:
        pass

    def take_over_from(self, others: Iterable[Member]) -> None:
        pass

    def announce(self, message: str) -> bool:
        return False

    def try_open(self, *, awaits_handshake: bool = False) -> Writer:
        return self.open_writer()

    def flush(self, timeout: float, *, patient: bool = True) -> bool:
        while self._memory.deferred and until(self._memory.deferred[0], timeout):
            self._memory.deferred.popleft()
        return not self._memory.deferred

    def finish(self, ending: Ending, *, wait: bool = False) -> None:
        self.close(ending)

    def close(self, ending: Ending) -> float:
        self.flush(COMMIT_WAIT)
        self._memory.note_ending(ending)
        self.finished = True
        return 0.0


@contextlib.contextmanager
def capture() -> Iterator[list[CapturedRun]]:
    """Yield a list that gets one entry for each run that is opened inside the block."""
    runs: list[CapturedRun] = []
    kind = type("Member", (_CapturingMember,), {"runs": runs})
    try:
        with (
            mock.patch.object(registry, "Member", kind),
            mock.patch.object(identifying, "identify", identifying.unrecorded),
            mock.patch.object(opening, "current", None),
        ):
            yield runs
    finally:
        for key, member in list(registry.members.items()):
            if type(member) is kind:
                member.flush(COMMIT_WAIT)
                member.ref.disabled = True  # a handle that outlives the block must not reach a real daemon
                del registry.members[key]

"""A run's copy in the shared home, as any of the user's machines reads it."""

import contextlib
import os
import time
from pathlib import Path

import msgspec

from ranklog._base import RefusedError, UnreachableError, suppress, write_private
from ranklog._contract import protocol
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Reply, Request
from ranklog._contract.views import Failure
from ranklog._link import transports
from ranklog._link.rendezvous import DaemonPost
from ranklog._vitals import slurm

from ..model.roster import Roster
from . import replica
from .journal import Journal, RunState
from .runs import RunDir, T

HEARTBEAT = 3.0
LEASE = 60.0
_WORTH_ASKING = 2 * HEARTBEAT
_LOST = 120.0
_FORGOTTEN = 900.0  # Slurm forgets a job five minutes after its end
_OUT_OF_REACH = 15.0

_unreachable: dict[Path, float] = {}


class SendingMachine(msgspec.Struct):
    """A machine that sends a live run to some of its backends, in place of the job's own daemon."""

    host: str
    backends: list[BackendName]


class _Sealed(Journal):
    """The copy of a run whose daemon has vanished says "running" for ever, so it is read as it would have ended."""

    def __init__(self, copy: "Copy") -> None:
        with contextlib.ExitStack() as stack:
            super().__init__(stack.enter_context(replica.held(copy.journal)), immutable=True)
            self._hold.enter_context(stack.pop_all())
        self.path = copy.journal
        self._copy = copy
        self._failure: list[Failure | None] = []

    def state(self) -> RunState:
        state = super().state()
        if state.state == "running":
            self._failure = self._failure or [self._copy.why_lost(self)]
            if self._failure[0]:
                state.state = "crashed"
                state.failure = self._failure[0]
        return state


class Copy(RunDir):
    """It has the layout of a run's directory, with no key, and two files that say who is working on the run."""

    def open(self) -> Journal:
        return _Sealed(self)

    def sealed_state(self) -> RunState:
        with self.reading() as journal:
            return Journal.state(journal)

    @property
    def post(self) -> Path:
        """The address of the daemon that has the run open, and a token for it. That daemon keeps touching it."""
        return self.path / "live.json"

    @property
    def is_live(self) -> bool:
        silence = age_of(self.post)
        return silence < _WORTH_ASKING or (silence < _LOST and self.state().state == "running")

    def why_lost(self, journal: Journal) -> Failure | None:
        if (silence := min(age_of(self.post), age_of(self.journal))) < _WORTH_ASKING:
            return None
        if silence < _FORGOTTEN and (why := why_slurm_ended(Roster(journal.writers()))):
            return Failure(None, "", None, f"{why}. Its daemon was killed with it, so its last values may be missing.")
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() - silence))
        message = (
            f"the job's daemon fell silent at {when}, before the run had ended: its job was killed, or its node lost"
        )
        return Failure(None, "", None, message) if silence >= _LOST else None

    def ask_live(self, request: Request, kind: type[T]) -> T | None:
        with suppress(UnreachableError, RefusedError), contextlib.closing(self._connect()) as transport:
            try:
                return transports.ask(transport, request, kind)
            except UnreachableError:
                _unreachable[self.path] = time.monotonic()
        return None

    def relay(self, request: Request) -> Reply:
        with contextlib.closing(self._connect()) as transport:
            reply = protocol.decode_reply(transport.exchange(protocol.encode(request)))
        if reply is None:
            raise UnreachableError(f"what answers at {transport.address} is not a ranklog daemon")
        return reply

    def sender(self) -> SendingMachine | None:
        with suppress(OSError, msgspec.DecodeError):
            file = self.path / "sender.json"
            if age_of(file) < LEASE:
                return msgspec.json.decode(file.read_bytes(), type=SendingMachine)
        return None

    def name_sender(self, sender: SendingMachine) -> None:
        write_private(self.path / "sender.json", msgspec.json.encode(sender))

    def _connect(self) -> transports.Transport:
        has_failed = time.monotonic() - _unreachable.get(self.path, -_OUT_OF_REACH) < _OUT_OF_REACH
        with suppress(OSError, msgspec.DecodeError):
            if not has_failed and age_of(self.post) < _LOST:
                post = msgspec.json.decode(self.post.read_bytes(), type=DaemonPost)
                return transports.ZmqTransport(post.address, post.token, transports.CONNECT_TIMEOUT)
        raise UnreachableError(f"the run {self.id!r} is open on another machine, which cannot be reached")


def is_ahead(copy: RunState, own: RunState) -> bool:
    """Whether the published copy goes further than this machine's journal."""
    if copy.uid == own.uid:
        return own.snapshot
    return copy.ancestor(own.uid) is not None or (copy.is_related_to(own) and copy.changed > own.changed)


def why_slurm_ended(roster: Roster) -> str | None:
    hello = next((writer.hello for writer in roster.current.values()), None)
    return slurm.why_ended(hello.slurm, hello.started) if hello and hello.slurm else None


def age_of(file: Path) -> float:
    """In seconds. It is opened, since NFS answers a bare stat from its cache."""
    try:
        with file.open("rb") as opened:
            return time.time() - os.fstat(opened.fileno()).st_mtime
    except OSError:
        return float("inf")

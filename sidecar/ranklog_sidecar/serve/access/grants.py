"""Tokens that are good for one run, by which a job's other nodes and the login node reach this daemon.

They and their port are kept on disk, so that a restarted daemon is found again.
"""

import hmac
import logging
import threading
import time
from collections.abc import Callable

import msgspec

from ranklog._base import Home, RefusedError, suppress, write_private
from ranklog._contract.protocol import Grant

from ...store import Store
from ...store.accounts import LOCAL, Accounts, User, digest_of
from ...store.journal import JournalError

Listen = Callable[[str, int], int]
"""Takes an interface and a port, 0 for any, and returns the port."""

_KEPT_AFTER_END = 3600.0  # for the other nodes' orphans

log = logging.getLogger(__name__)


class _File(msgspec.Struct):
    """The content of grants.json."""

    ports: dict[str, int] = {}
    tokens: dict[str, tuple[str, float]] = {}
    """By hash: the run, and when it was granted."""


class Grants:
    """Issues the tokens, opens their port, and forgets them an hour after their run has ended."""

    def __init__(self, home: Home, listen: Listen, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._home = home
        self._path = home.control / "grants.json"
        self._listen = listen
        self._lock = threading.Lock()
        self._listening: set[str] = set()
        self._file = _File()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._file = msgspec.json.decode(self._path.read_bytes(), type=_File)

    def reopen(self) -> None:
        with self._lock:
            self._expire()
            if self._file.tokens:
                for interface in list(self._file.ports):
                    self._open(interface)

    def grant(self, run: str, interface: str) -> Grant:
        token = Accounts(self._home).new_token()
        with self._lock:
            self._expire()
            if interface not in self._listening:  # no job needs the old port, or something else has taken it
                self._file.ports.pop(interface, None)
            self._open(interface)
            self._file.tokens = self._file.tokens | {digest_of(token.encode()): (run, self._clock())}
            self._save()
            return Grant(self._file.ports[interface], token)

    def expire(self) -> None:
        """By the clock and not at use, so that a run that is resumed later does not revive its old tokens."""
        with self._lock:
            self._expire()

    def authenticate(self, token: bytes) -> User:
        digest = digest_of(token)
        if runs := [run for known, (run, _) in self._file.tokens.items() if hmac.compare_digest(known, digest)]:
            return User(LOCAL.name, only_run=runs[0])
        raise RefusedError("the job's token is wrong or has expired", "unauthorized")

    def _open(self, interface: str) -> None:
        if interface not in self._listening:
            self._file.ports[interface] = self._listen(interface, self._file.ports.get(interface, 0))
            self._listening.add(interface)

    def _expire(self) -> None:
        kept = {digest: grant for digest, grant in self._file.tokens.items() if self._is_needed(*grant)}
        if kept != self._file.tokens:
            self._file.tokens = kept
            try:
                self._save()
            except OSError as error:  # they are refused all the same, and a restart judges them again
                log.error("cannot record that a job's token has expired: %s", error)

    def _is_needed(self, id: str, granted: float) -> bool:
        run = Store(self._home).place(LOCAL.name, id)
        if run.exists():
            try:
                state = run.state()
            except JournalError:  # it may be live, and its other nodes cannot get a new token
                return True
            granted = max(granted, state.changed if state.settled else self._clock())
        return self._clock() - granted < _KEPT_AFTER_END

    def _save(self) -> None:
        write_private(self._path, msgspec.json.encode(self._file), durable=True)

"""Who is signed in to the web page. A session only reads, lives in memory, and ends with its account."""

import math
import secrets
import threading
import time
from typing import NamedTuple

from ranklog._base import RefusedError

from ...store.accounts import LOCAL, Accounts, User, digest_of

INVITATION_SECONDS = 600
_SESSION_SECONDS = 30 * 86400
_MOST_PER_USER = 100


class _Session(NamedTuple):
    """Whom a code or a session stands for, and until when."""

    user: User
    token_sha256: str | None
    expires: float


class Sessions:
    """The open sessions, and the sign-in codes that are not used yet."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._invitations: dict[str, _Session] = {}
        self._sessions: dict[str, _Session] = {}
        self._lock = threading.Lock()
        self._used = -math.inf

    @property
    def in_use(self) -> bool:
        """A private daemon stays for a link that is not used yet, and for a page that is open."""
        return time.monotonic() - self._used < INVITATION_SECONDS

    def invite(self, user: User) -> str:
        return self._issue(self._invitations, user, INVITATION_SECONDS)

    def open(self, secret: bytes) -> str:
        """Trade an invitation's code, or an account's token, for a session."""
        if secret.startswith(b"rl_"):
            return self._issue(self._sessions, self._accounts.authenticate(secret), _SESSION_SECONDS)
        with self._lock:
            invitation = self._invitations.pop(digest_of(secret), None)
        user = self._check(invitation, "this link was used or has expired; run `ranklog ui` for a new one")
        return self._issue(self._sessions, user, _SESSION_SECONDS)

    def close(self, secret: bytes) -> None:
        with self._lock:
            self._sessions.pop(digest_of(secret), None)

    def authenticate(self, secret: bytes) -> User:
        user = self._check(self._sessions.get(digest_of(secret)), "sign in with the link that `ranklog ui` prints")
        self._used = time.monotonic()
        return user

    def _issue(self, passes: dict[str, _Session], user: User, lifetime: float) -> str:
        secret, self._used = secrets.token_hex(24), time.monotonic()
        with self._lock:
            for old in [digest for digest, each in passes.items() if each.user.name == user.name][:-_MOST_PER_USER]:
                del passes[old]
            passes[digest_of(secret.encode())] = _Session(user, self._token_of(user), self._used + lifetime)
        return secret

    def _check(self, given: _Session | None, hint: str) -> User:
        if given is None or time.monotonic() > given.expires or given.token_sha256 != self._token_of(given.user):
            raise RefusedError(hint, "unauthorized")
        return given.user

    def _token_of(self, user: User) -> str | None:
        account = None if user is LOCAL else self._accounts.all().get(user.name)
        return account.token_sha256 if account else None

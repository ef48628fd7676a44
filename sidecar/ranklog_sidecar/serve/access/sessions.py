"""Who is signed in to the web page. A session ends with its account.

Whoever takes a stopped daemon's port can read a session out of a browser that comes by. So a session that was opened
from this machine, as through `ssh -L`, works only for the Unix user who opened it. Any other ends with
the daemon, unless a certificate keeps impostors out.
"""

import math
import os
import secrets
import threading
import time

import msgspec

from ranklog._base import Home, RefusedError, suppress, write_private

from ...store.accounts import LOCAL, Accounts, User, digest_of

INVITATION_SECONDS = 600
_SESSION_SECONDS = 30 * 86400
_MOST_PER_USER = 100
_NEW_LINK = "run `ranklog ui` for a new link"


def acts_for(asker: int | None, uid: int) -> bool:
    """Root can read everything anyway, and some tunnels connect as root, such as `kubectl port-forward`."""
    return asker in (uid, 0)


class _Pass(msgspec.Struct):
    """Whom a code or a session stands for, and until when."""

    user: str
    token_sha256: str | None
    expires: float
    uid: int | None = msgspec.field(default_factory=os.geteuid)
    """The only Unix user of this machine who may show it. None is anyone, anywhere."""


class _File(msgspec.Struct):
    """The content of page.json. If it is lost, everyone signs in again."""

    port: int = 0
    sessions: dict[str, _Pass] = {}
    """By the hash of each one's secret."""


class Sessions:
    """The open sessions, the sign-in codes that are not used yet, and the port that bookmarks name."""

    def __init__(self, home: Home, accounts: Accounts, *, has_tls: bool) -> None:
        self._accounts = accounts
        self._path = home.control / "page.json"
        self._invitations: dict[str, _Pass] = {}
        self._lock = threading.Lock()
        self._used = -math.inf
        try:
            self._kept = msgspec.json.decode(self._path.read_bytes(), type=_File)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            self._kept = _File()
        if not has_tls:  # anyone may have had the port meanwhile, and could use a session that is no Unix user's
            self._kept.sessions = {digest: each for digest, each in self._kept.sessions.items() if each.uid is not None}

    @property
    def in_use(self) -> bool:
        """A private daemon stays for a link that is not used yet, and for a page that is open."""
        return time.monotonic() - self._used < INVITATION_SECONDS

    @property
    def port(self) -> int:
        """Where the page alone was last served, or 0."""
        return self._kept.port

    @property
    def has_owner(self) -> bool:
        """Whether the home's owner is signed in somewhere."""
        return any(each.user == LOCAL.name and each.expires > time.time() for each in self._kept.sessions.values())

    def keep_port(self, port: int) -> None:
        with self._lock:
            self._save(_File(port, self._kept.sessions))

    def end_the_owners(self) -> None:
        with self._lock:
            self._save(
                _File(self.port, {d: each for d, each in self._kept.sessions.items() if each.user != LOCAL.name})
            )

    def invite(self, user: User, *, uid: int | None) -> str:
        with self._lock:
            secret, self._invitations = self._issue(self._invitations, user, INVITATION_SECONDS, uid)
        return secret

    def open(self, secret: bytes, *, is_token: bool, uid: int | None) -> str:
        """Trade an account's token, or an invitation's code, for a session. `uid` is who asks, if that is known."""
        with self._lock:
            if is_token:
                user = self._holder_of(secret)
            else:
                refusal = (
                    f"This link was used already, is over ten minutes old, or is from before a restart; {_NEW_LINK}."
                )
                user = self._check(self._invitations.get(digest_of(secret)), uid, refusal)
                del self._invitations[digest_of(secret)]
            session, sessions = self._issue(self._kept.sessions, user, _SESSION_SECONDS, uid)
            self._save(_File(self.port, sessions))
        return session

    def close(self, secret: bytes) -> None:
        with self._lock:
            if (digest := digest_of(secret)) in (sessions := self._kept.sessions):
                self._save(_File(self.port, {other: each for other, each in sessions.items() if other != digest}))

    def authenticate(self, secret: bytes, uid: int | None) -> User:
        refusal = "You were signed out: the session has expired, or its account was removed."
        user = self._check(self._kept.sessions.get(digest_of(secret)), uid, refusal)
        self._used = time.monotonic()
        return user

    def _holder_of(self, token: bytes) -> User:
        if not self._accounts.all():
            raise RefusedError(f"This daemon has no accounts, and so no tokens; {_NEW_LINK}.", "unauthorized")
        if not token.startswith(b"rl_"):
            raise RefusedError("That is not a ranklog token, which begins with rl_.", "unauthorized")
        try:
            return self._accounts.authenticate(token)
        except RefusedError:
            raise RefusedError(
                "No account here has that token. Ask the daemon's admin for one.", "unauthorized"
            ) from None

    def _issue(
        self, passes: dict[str, _Pass], user: User, lifetime: float, uid: int | None
    ) -> tuple[str, dict[str, _Pass]]:
        """The passes are replaced and never changed, since readers take no lock."""
        secret = secrets.token_hex(24)
        now = time.time()
        self._used = time.monotonic()
        account = self._accounts.all().get(user.name)
        old = [digest for digest, each in passes.items() if each.user == user.name][:-_MOST_PER_USER]
        kept = {digest: each for digest, each in passes.items() if each.expires > now and digest not in old}
        new = _Pass(user.name, token_sha256=account.token_sha256 if account else None, expires=now + lifetime, uid=uid)
        return secret, kept | {digest_of(secret.encode()): new}

    def _check(self, given: _Pass | None, uid: int | None, refusal: str) -> User:
        if given and given.uid is not None and not acts_for(uid, given.uid):
            raise RefusedError(f"That sign-in is another Unix user's; {_NEW_LINK}.", "unauthorized")
        if given and time.time() < given.expires:
            if given.user == LOCAL.name:
                return LOCAL
            if (account := self._accounts.all().get(given.user)) and account.token_sha256 == given.token_sha256:
                return User(given.user, account.admin)
        raise RefusedError(refusal, "unauthorized")

    def _save(self, kept: _File) -> None:
        """On a full disk the change holds until the daemon stops, so that the page can still be used to make room."""
        self._kept = kept
        with suppress(OSError):
            write_private(self._path, msgspec.json.encode(kept))

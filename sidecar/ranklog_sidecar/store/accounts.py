"""Who may use a TCP listener. Tokens are random, so a plain hash at rest is enough."""

import contextlib
import functools
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from ranklog._base import Home, RanklogError, RefusedError, write_private
from ranklog._contract.fields import BackendName

from .locking import exclusively
from .shares import Shares

FORMAT = 1


class User(NamedTuple):
    """Who has made a request."""

    name: str
    admin: bool = False
    only_run: str | None = None


LOCAL = User("_local", admin=True)
"""The owner of the home, who can read its files anyway."""


class VendorKey(msgspec.Struct):
    """An API key, and the only server that may get it."""

    key: str
    url: str | None = None


class Account(msgspec.Struct):
    """One user of a shared daemon."""

    token_sha256: str
    created: float
    admin: bool = False
    keys: dict[BackendName, VendorKey] = {}


class CurveKeys(NamedTuple):
    """The daemon's key pair for ZeroMQ's encryption, in Z85."""

    public: bytes
    secret: bytes


class _File(msgspec.Struct):
    """The content of accounts.json."""

    format: int
    """Required, so that another program's file of this name is never overwritten."""
    accounts: dict[str, Account] = {}


def digest_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


class Accounts:
    """The home's accounts. Changes on disk take effect at the next request."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.path / "accounts.json"
        self._read_once = functools.lru_cache(maxsize=1)(lambda _stamp: self._read())

    def stamp(self) -> object:
        """Changes with the file, and is None until there is one."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def all(self) -> dict[str, Account]:
        stamp = self.stamp()
        return self._read_once(stamp) if stamp else {}

    def authenticate(self, token: bytes) -> User:
        if not token:
            raise RefusedError("a token is required; set RANKLOG_TOKEN to one from `ranklog user add`", "unauthorized")
        digest = digest_of(token).encode()
        found = [
            User(name, account.admin)
            for name, account in self.all().items()
            if hmac.compare_digest(account.token_sha256.encode(), digest)
        ]
        if not found:
            raise RefusedError("the token is wrong or was removed; check RANKLOG_TOKEN", "unauthorized")
        return found[0]

    def add(self, name: str, *, admin: bool = False, token: str | None = None, with_runs: bool = False) -> str:
        """Return the new account's token, which is stored nowhere. `with_runs` gives it an earlier account's runs."""
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}", name):
            raise RanklogError(
                f"{name!r} cannot be a user name; use up to 64 letters, digits and _.@-, from a letter or digit on"
            )
        token = token or self.new_token()
        with self._editing() as accounts:
            if name.lower() in map(str.lower, accounts):
                raise RanklogError(
                    f"the user {name!r} exists; for a new token, remove the user and add it again with --with-runs"
                )
            if not with_runs and any((self._home.runs / name).glob("*/journal.db")):
                raise RanklogError(
                    f"an earlier user {name!r} has left runs here; "
                    "if this is the same person, pass --with-runs, and otherwise choose another name"
                )
            Shares(self._home).end_all(name)  # those of an earlier account with this name
            accounts[name] = Account(digest_of(token.encode()), time.time(), admin)
        return token

    def set_key(self, name: str, backend: BackendName, key: VendorKey | None) -> None:
        with self._editing() as accounts:
            if name not in accounts:
                raise RanklogError(f"there is no user {name!r}; `ranklog user list` lists them")
            accounts[name].keys.pop(backend, None)
            if key:
                accounts[name].keys[backend] = key

    def new_token(self) -> str:
        """A token carries the daemon's public key, so that a ZeroMQ client knows whom it is talking to."""
        from zmq.utils import z85

        public_key = z85.decode(self.curve_keys().public)
        return f"rl_{public_key.hex()}_{secrets.token_hex(24)}"

    def curve_keys(self) -> CurveKeys:
        """The daemon's key pair, made at first use."""
        import zmq  # here, so that commands which only read start without it

        path = self._home.prepare().path / "curve.secret"
        with self._locked():
            if not path.exists():
                _, new_secret = zmq.curve_keypair()
                write_private(path, new_secret, durable=True)
        secret = path.read_bytes()
        return CurveKeys(zmq.curve_public(secret), secret)

    def remove(self, name: str) -> None:
        with self._editing() as accounts:
            if accounts.pop(name, None) is None:
                raise RanklogError(f"there is no user {name!r}; `ranklog user list` lists them")
        Shares(self._home).end_all(name)

    def _read(self) -> dict[str, Account]:
        try:
            content = msgspec.json.decode(self._path.read_text(encoding="utf-8-sig"), type=_File)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RanklogError(f"{self._path} is damaged: {error}") from None
        if content.format > FORMAT:
            raise RanklogError(f"{self._path} has format {content.format}; upgrade ranklog")
        return content.accounts

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return exclusively(self._home.prepare().control / "accounts.lock")

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, Account]]:
        with self._locked():
            accounts = self._read() if self._path.exists() else {}
            yield accounts
            write_private(self._path, msgspec.json.format(msgspec.json.encode(_File(FORMAT, accounts))), durable=True)

"""How one process reaches a run's daemon, for sending and for reading back."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from msgspec import Struct, structs

from .._base import Home, RanklogError, RefusedError, UnreachableError, digest, env, unquote, warn_once
from .._contract.protocol import Request
from .._contract.queries import History, ReadSystem
from .._contract.views import Page, Row, SystemPage, SystemSample
from .._spool.reading import Spool
from . import orphans, transports
from .background import ensure_courier, ensure_daemon
from .orphans import FoundSpool
from .rendezvous import Rendezvous, is_rendezvous

_START_TIMEOUT = 30.0

T = TypeVar("T")


class Link(Struct, frozen=True):
    """One daemon's address and token, and the home whose spools go there."""

    home: Home
    address: str | None
    """None is the home's own daemon, which any client may start."""
    token: str | None = None

    def __repr__(self) -> str:
        return f"<Link to {self.address or self.home.address}>"  # never the token

    @classmethod
    def find(cls, address: str | None = None, token: str | None = None) -> Link:
        address = unquote(address or "") or env.text("RANKLOG_ADDRESS")
        token = unquote(token or "") or env.token()
        return cls(Home.find(), address and transports.check_address(address), token)

    @property
    def account(self) -> str:
        """Tells one daemon and account from all others, with no secret in it. Empty for the home's own daemon."""
        if self.address is None or self.home.serves(self.address):
            return ""
        # A token belongs to one account of one daemon, under whichever address it is reached.
        mark = self.token if self.token and not self.address.startswith("ipc") else self.address
        return digest(mark.encode(errors="replace")).hex()[:16]

    def connect(self, timeout: float = transports.CONNECT_TIMEOUT) -> transports.Transport:
        if self.address and is_rendezvous(self.address):
            return Rendezvous(self.home, self.address, timeout)
        return transports.connect(self.address or self.home.address, self.token, timeout)

    def check_settings(self) -> None:
        """Raise for a malformed token or certificate file. It waits for no daemon."""
        if self.address is not None:
            self.connect().close()

    @property
    def starts_with_the_job(self) -> bool:
        """Whether the job starts the daemon. If so, a short silence is no reason for a warning."""
        return self.address is None or is_rendezvous(self.address)

    def ensure_daemon_or_courier(self) -> None:
        """See that some process will deliver this one's spool if it dies. Where none can start, only say so."""
        try:
            if self.address is None:
                ensure_daemon(self.home)
            elif not self.home.serves(self.address):
                ensure_courier(self.home)
        except (RanklogError, OSError) as error:
            warn_once("adopter", f"{error}. Training goes on; the data waits in the spool for `ranklog sync`.")

    def ask(self, request: Request, kind: type[T]) -> T:
        def attempt() -> T:
            with contextlib.closing(self.connect()) as transport:
                return transports.ask(transport, request, kind)

        return self._with_daemon(attempt)

    def history(self, query: History) -> Iterator[Row]:
        return pages(query, lambda each: self.ask(each, Page))

    def spools(self, run: str | None = None) -> list[FoundSpool]:
        """The spools on this host that are bound for this daemon."""
        mine = self.address or self.home.address
        return [
            FoundSpool(spool, header)
            for spool, header in orphans.readable_spools(self.home)
            if (header.address or self.home.address) == mine and run in (None, header.hello.run.id)
        ]

    def collect_orphans(self, run: str | None = None) -> None:
        """Deliver what ended processes on this host left, so that a read includes it."""
        for spool, _ in orphans.oldest_first(self.spools(run)):
            if spool.is_orphan():
                self._with_daemon(partial(self.deliver, spool))

    def deliver(self, spool: Spool) -> None:
        """Deliver an orphan with its own token. This process's stands in for one that the daemon does not know."""
        try:
            orphans.deliver(
                spool, lambda _, secrets: structs.replace(self, token=secrets.token or self.token).connect()
            )
        except RefusedError as error:
            if error.code != "unauthorized" or self.token is None:
                raise
            orphans.deliver(spool, lambda *_: self.connect())

    def _with_daemon(self, attempt: Callable[[], T]) -> T:
        """Make a call that needs the daemon. A private one is started and waited for; any other gets one try."""
        deadline = time.monotonic() + _START_TIMEOUT
        while True:
            if self.address is None:
                ensure_daemon(self.home)
            try:
                return attempt()
            except UnreachableError:
                if self.address is not None or time.monotonic() > deadline:
                    raise


def pages(query: History, ask: Callable[[History], Page]) -> Iterator[Row]:
    page = ask(query)
    yield from page.rows
    while page.after is not None:
        page = ask(structs.replace(query, after=page.after))
        yield from page.rows


def system_samples(run: str, ask: Callable[[ReadSystem], SystemPage]) -> Iterator[SystemSample]:
    after: int | None = 0
    while after is not None:
        page = ask(ReadSystem(run, after))
        yield from page.samples
        after = page.after

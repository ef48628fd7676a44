"""Opens the listeners that the settings ask for, and refuses those that would be unsafe."""

import contextlib
import ipaddress
import logging
import os
import socket
import threading
from typing import NamedTuple

from ranklog._base import Home, RanklogError, RefusedError
from ranklog._contract.protocol import SignInCode

from ...settings import Settings
from ...store import LOCAL, User
from ..access.grants import Grants
from ..service import Service
from .zeromq import ZmqServer

log = logging.getLogger(__name__)


class _Endpoint(NamedTuple):
    host: str
    port: int


def check(settings: Settings) -> None:
    """Refuse malformed or unsafe listeners, before the daemon takes over from a private one."""
    if settings.zmq:
        _parse("--zmq", settings.zmq)
    if settings.tls_key and not settings.tls_cert:
        raise RanklogError("--tls-key needs --tls-cert")
    host = _parse("--http", settings.http).host if settings.http else "127.0.0.1"
    if not (ipaddress.ip_address(host).is_loopback or settings.tls_cert or settings.allow_plain_http):
        raise RanklogError(
            f"--http {settings.http} would send tokens and vendor keys unencrypted. Pass --tls-cert and --tls-key, "
            "or --allow-plain-http on a private network."
        )


def open_all(stack: contextlib.ExitStack, home: Home, service: Service, *, private: bool) -> list[str]:
    """Return their addresses. A private daemon opens a TCP port only for a job's other nodes, or its page."""
    settings = service.settings
    accounts = service.accounts
    addresses = []

    def listen_for_nodes(interface: str, port: int) -> int:
        address = f"tcp://{interface}:{port or '*'}"
        server = ZmqServer(service, address, grants.authenticate, accounts.curve_keys().secret)
        stack.callback(server.stop)
        return _port_of(server.address)

    service.grants = grants = Grants(home, listen_for_nodes)
    try:
        grants.reopen()
    except RanklogError as error:
        log.error("the other nodes of a running job are cut off: %s", error)

    if settings.zmq and not private:
        host, port = _parse("--zmq", settings.zmq)
        url_host = f"[{host}]" if ":" in host else host
        address = f"tcp://{url_host}:{port or '*'}"
        zmq = ZmqServer(service, address, accounts.authenticate, accounts.curve_keys().secret)
        stack.callback(zmq.stop)
        addresses.append(zmq.address)
    page = _Page(stack, service)
    service.invite = page.invite
    if settings.http and not private:
        from .http import HttpServer, make_app

        http = HttpServer(make_app(service), *_parse("--http", settings.http), settings.tls_cert, settings.tls_key)
        page.address = http.address
        stack.callback(http.stop)
        addresses.append(http.address)
    if service.sessions.port and service.sessions.has_owner:  # on a thread, since ranks must not wait for its imports
        threading.Thread(target=page.reopen, daemon=True).start()
    if addresses and not accounts.all():
        log.warning("there is no account yet, so TCP clients will be refused; run `ranklog user add NAME`")
    stack.callback(home.socket.unlink, missing_ok=True)
    stack.callback(ZmqServer(service, home.address, lambda _: LOCAL).stop)  # the directory's mode is its guard
    return [*addresses, home.address]


class _Page:
    """The web page is on the HTTP listener. Without one, the home's owner gets a loopback port for it alone."""

    def __init__(self, stack: contextlib.ExitStack, service: Service) -> None:
        self.address: str | None = None
        self._stack = stack
        self._service = service
        self._opened: dict[int, str] = {}
        self._lock = threading.Lock()

    def invite(self, user: User, port: int) -> SignInCode:
        sessions = self._service.sessions
        if self.address and not port:  # its browser may be anywhere, and an admin's is not the daemon's user's
            return SignInCode(self.address, sessions.invite(user, uid=None))
        if user is not LOCAL:
            cause = "only its owner can choose a port" if self.address else "ask its admin to start it with --http"
            raise RefusedError(f"it serves no page there; {cause}", "unauthorized")
        with self._lock:
            address = self._opened.get(port)
            if address is None:
                address = self._listen(port) if port else (self._listen_again() or self._listen(0))
        return SignInCode(address, sessions.invite(user, uid=os.geteuid()))

    def reopen(self) -> None:
        with self._lock:
            if not self._opened:
                self._listen_again()

    def _listen_again(self) -> str | None:
        """Listen on the same port as last time, so that bookmarks and open pages go on working."""
        sessions = self._service.sessions
        try:
            return self._listen(sessions.port) if sessions.port else None
        except RanklogError as error:
            log.warning("the page must move: %s", error)
            sessions.end_the_owners()  # an open page may have shown its session to whoever has the port now
            return None

    def _listen(self, port: int) -> str:
        from .http import HttpServer, make_page_app

        server = HttpServer(make_page_app(self._service), "127.0.0.1", port)
        self._stack.callback(server.stop)
        port = _port_of(server.address)
        self._service.sessions.keep_port(port)
        self._opened |= dict.fromkeys((0, port), server.address)
        return server.address


def _port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def _parse(flag: str, text: str) -> _Endpoint:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise RanklogError(f"{flag} takes HOST:PORT, such as 127.0.0.1:7265, not {text!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise RanklogError(f"{flag}: the host {host!r} is unknown") from None
    *_, socket_address = min(found)  # IPv4 before IPv6
    return _Endpoint(str(socket_address[0]), int(port))

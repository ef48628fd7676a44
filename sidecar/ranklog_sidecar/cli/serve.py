"""`serve` and `stop`."""

from __future__ import annotations

import ipaddress
import socket
from typing import Annotated

import typer

from ranklog._errors import RanklogError
from ranklog._home import Home

from .. import daemon
from .console import tell


def serve(
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Also listen for HTTP.")] = None,
    zmq: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Also listen for ZeroMQ, on loopback.")] = None,
    allow_plain_http: Annotated[
        bool, typer.Option("--allow-plain-http", help="Let --http listen beyond loopback, unencrypted.")
    ] = False,
) -> None:
    """Run the daemon in the foreground. It always listens on its home's private socket."""
    http_listener, zmq_listener = _listener("--http", http), _listener("--zmq", zmq)
    if zmq_listener and not _is_loopback(zmq_listener):
        raise RanklogError(
            f"--zmq {zmq} would send tokens and vendor keys unencrypted; ZeroMQ listens on loopback only"
        )
    if http_listener and not _is_loopback(http_listener) and not allow_plain_http:
        raise RanklogError(
            f"--http {http} would send tokens and vendor keys unencrypted. Listen on loopback behind a TLS proxy, "
            "or pass --allow-plain-http on a private network."
        )
    daemon.serve(Home.find(), private=False, http=http_listener, zmq=zmq_listener)


def stop() -> None:
    """Stop this home's daemon. What is undelivered is sent at its next start."""
    tell("the daemon has stopped" if daemon.stop(Home.find()) else "no daemon is running")


def _listener(flag: str, text: str | None) -> daemon.Listener | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise RanklogError(f"{flag} takes HOST:PORT, such as 127.0.0.1:7265, not {text!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise RanklogError(f"{flag}: the host {host!r} is unknown") from None
    return daemon.Listener(str(min(found)[4][0]), int(port))


def _is_loopback(listener: daemon.Listener) -> bool:
    return ipaddress.ip_address(listener.host).is_loopback

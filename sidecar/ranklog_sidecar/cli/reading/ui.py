"""`ui`: a link to the web page."""

import socket
from typing import Annotated
from urllib.parse import urlencode, urlsplit

import typer

from ranklog._contract.protocol import SignIn, SignInCode

from ...serve.access.sessions import INVITATION_SECONDS
from ..console import tell
from ..source import OptionalRun, Source


def ui(
    run: OptionalRun = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For a daemon with no --http. Default: any.")] = 0,
) -> None:
    """Print a link that signs you in to the web page."""
    source = Source().collect_orphans()
    detail = source.detail(run) if run else None
    invitation = source.link.ask(SignIn(port), SignInCode)
    address = _reachable(invitation.address, source.link.address)
    place = {"code": invitation.code} | ({"user": detail.user, "id": detail.id} if detail else {})
    print(f"{address}/#{urlencode(place)}", flush=True)
    tell(f"the link works once, within {INVITATION_SECONDS // 60} minutes")
    parts = urlsplit(address)
    if parts.hostname == "127.0.0.1":
        tell(f"from another machine, first: ssh -L {parts.port}:127.0.0.1:{parts.port} {socket.gethostname()}")


def _reachable(listening: str, used: str | None) -> str:
    """The page's address, as seen from here.

    A daemon knows where it listens, but not by what name or through what proxy it is reached.
    """
    if used and used.startswith("http"):
        return used
    parts = urlsplit(listening)
    if parts.hostname not in ("0.0.0.0", "::"):
        return listening
    local = socket.getfqdn() if parts.scheme == "https" else "localhost"
    used_host, _, _ = urlsplit(used or "").netloc.rpartition(":")
    return f"{parts.scheme}://{used_host or local}:{parts.port}"

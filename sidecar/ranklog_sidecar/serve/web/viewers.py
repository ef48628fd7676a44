"""Who asks, and for which run.

A session travels in a header and never in a cookie, which every other port on a shared host would receive.
"""

import os
import socket
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from ranklog._base import RefusedError

from ...store import LOCAL, RunDir, User
from ..access import peers
from ..access.sessions import acts_for
from ..service import Service
from .replies import as_json
from .table import owner_name

router = APIRouter()


def bearer(request: Request) -> bytes:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip().encode() if scheme.lower() == "bearer" else b""


def _unix_user(request: Request) -> int | None:
    return peers.unix_user(request.scope["client"], request.scope["server"])


async def only_the_owner(request: Request) -> None:
    """Guards every route of a port that was opened for the home's owner alone."""
    if not acts_for(_unix_user(request), os.geteuid()):
        raise RefusedError(
            "This port is for the Unix user who ran `ranklog ui`, and the kernel does not say that this connection is "
            "theirs. Open the page as that user, or through their `ssh -L`.",
            "unauthorized",
        )


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Daemon = Annotated[Service, Depends(_service)]


async def _viewer(request: Request, service: Daemon) -> User:
    user = service.sessions.authenticate(bearer(request), _unix_user(request))
    service.quotas.count_request(user.name)
    return user


Viewer = Annotated[User, Depends(_viewer)]


def find(service: Service, viewer: User, reference: str) -> RunDir:
    """By USER/ID, and never by a name or the start of an id: a link must show no other run than its own."""
    user, id = reference.split("/", 1) if "/" in reference else (viewer.name, reference)
    if (run := service.store.exactly(viewer, user, id)) is None:
        raise RefusedError(f"{owner_name(user)} has no run {id!r} that you may see", "not_found")
    return run


def _run(service: Daemon, viewer: Viewer, run: str) -> RunDir:
    return find(service, viewer, run)


NamedRun = Annotated[RunDir, Depends(_run)]


@router.post("/session")
def sign_in(request: Request, service: Daemon, token: bool = False) -> Response:
    secret = bearer(request)
    is_token = token or secret.startswith(b"rl_")
    return as_json({"session": service.sessions.open(secret, is_token=is_token, uid=_unix_user(request))})


@router.delete("/session")
def sign_out(request: Request, service: Daemon) -> Response:
    service.sessions.close(bearer(request))
    return as_json({})


@router.get("/me")
def me(service: Daemon, viewer: Viewer) -> Response:
    shared = service.store.shares.of(viewer.name)
    return as_json(
        {
            "user": viewer.name,
            "admin": viewer.admin,
            "local": [LOCAL.name, owner_name(LOCAL.name)],
            "host": socket.gethostname(),
            "shares": shared if shared or service.accounts.all() else None,
        }
    )

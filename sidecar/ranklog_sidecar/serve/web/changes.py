"""The routes by which the page changes a run, or shares a project."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, StringConstraints

from ranklog._base import RefusedError
from ranklog._contract.protocol import Command, Edit, Refusal, Remove, RequestStop, Share

from ...store import LOCAL, RunDir, User
from ..service import Service
from . import bodies
from .replies import as_json
from .viewers import Daemon, NamedRun, Viewer

router = APIRouter()

_MOST_BYTES = 2 * 2**20
_MOST_ITEMS = 2048
_LONGEST_KEY = 64

_LONGEST_NAME = 256
_MOST_TAGS = 1024
_LONGEST_NOTES = 16_384

_Name = Annotated[str, StringConstraints(strip_whitespace=True)]


class _Labels(BaseModel, extra="forbid"):
    """What is left out stays as it is."""

    name: _Name | None = None
    tags: tuple[_Name, ...] | None = None
    notes: str | None = None

    def objection(self) -> str | None:
        if self.name is not None and not (0 < len(self.name) <= _LONGEST_NAME and self.name.isprintable()):
            return f"A name must have 1 to {_LONGEST_NAME} printable characters, on one line."
        if len(self.tags or ()) > _MOST_TAGS:
            return f"A run may have {_MOST_TAGS:,} tags."
        if not all(0 < len(tag) <= _LONGEST_NAME for tag in self.tags or ()):
            return f"A tag must have 1 to {_LONGEST_NAME} characters."
        return f"Notes may have {_LONGEST_NOTES:,} characters." if len(self.notes or "") > _LONGEST_NOTES else None


@router.post("/edit")
async def edit(service: Daemon, viewer: Viewer, run: NamedRun, request: Request) -> Response:
    async with bodies.received(request, service, viewer, _MOST_BYTES) as body:
        labels = bodies.parsed(body, _Labels, most_items=_MOST_ITEMS, longest_key=_LONGEST_KEY)
    if objection := labels.objection():
        raise RefusedError(objection)
    tags = labels.tags and tuple(dict.fromkeys(labels.tags))
    return await _done(service, viewer, run, Edit(run.id, labels.name, tags, labels.notes))


@router.post("/stop")
async def stop(service: Daemon, viewer: Viewer, run: NamedRun) -> Response:
    return await _done(service, viewer, run, RequestStop(run.id))


@router.post("/remove")
async def remove(service: Daemon, viewer: Viewer, run: NamedRun) -> Response:
    return await _done(service, viewer, run, Remove(run.id))


@router.post("/share")
def share(service: Daemon, viewer: Viewer, project: str, shared: bool) -> Response:
    return as_json(service.share(viewer, Share(project, shared)))


async def _done(service: Service, viewer: User, run: RunDir, command: Command) -> Response:
    if viewer.name not in (run.user, LOCAL.name):  # not `unauthorized`, which would tell the page to sign in again
        raise RefusedError(f"only {run.user} can change this run", "conflict")
    reply = await asyncio.wrap_future(service.command(viewer, run, command))
    if isinstance(reply, Refusal):
        raise RefusedError(reply.message, reply.code)
    return as_json({})

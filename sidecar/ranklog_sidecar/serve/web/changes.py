"""The routes by which the page changes a run, or shares a project."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, StringConstraints

from ranklog._base import RefusedError
from ranklog._contract.protocol import Command, Edit, Refusal, Remove, RequestStop, Share

from ...store import LOCAL, RunDir, User
from ..service import Service
from . import bodies
from .replies import as_json
from .viewers import Daemon, NamedRun, Viewer

router = APIRouter()

_MOST_BYTES, _MOST_ITEMS, _LONGEST_KEY = 2 * 2**20, 2048, 64

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]


class _Labels(BaseModel, extra="forbid"):
    """What is left out stays as it is."""

    name: _Name | None = None
    tags: Annotated[tuple[_Name, ...], Field(max_length=1024)] | None = None
    notes: Annotated[str, StringConstraints(max_length=16_384)] | None = None


@router.post("/edit")
async def edit(service: Daemon, viewer: Viewer, run: NamedRun, request: Request) -> Response:
    async with bodies.received(request, service, viewer, _MOST_BYTES) as body:
        labels = bodies.parsed(body, _Labels, most_items=_MOST_ITEMS, longest_key=_LONGEST_KEY)
    if labels.name and not labels.name.isprintable():
        raise RefusedError("a name must be printable, and on one line")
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
    if isinstance(reply := await asyncio.wrap_future(service.command(viewer, run, command)), Refusal):
        raise RefusedError(reply.message, reply.code)
    return as_json({})

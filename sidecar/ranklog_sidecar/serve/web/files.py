"""The routes that give the page a run's files. Whatever one holds, it goes out as bytes and never as a page."""

import secrets
import time
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from ranklog._base import RefusedError

from ...read.versions import content_path, listed
from .replies import HEADERS, as_json
from .viewers import NamedRun, Viewer

router = APIRouter()

_TICKET_SECONDS = 60
_MOST_TICKETS = 100
_AS_BYTES = HEADERS | {"Content-Security-Policy": "default-src 'none'; sandbox"}

Sha256 = Annotated[str, Query(pattern="^[0-9a-f]{64}$", max_length=64)]


class _Ticket(NamedTuple):
    """A browser's download carries no session, and a checkpoint is too large for the page to hold."""

    path: Path
    name: str
    expires: float
    user: str


_tickets: dict[str, _Ticket] = {}


@router.get("/files")
def files(run: NamedRun, index: Annotated[int, Query(ge=0, le=2**62)]) -> Response:
    """What one of the run's files or artifacts consists of."""
    with run.reading() as journal:
        return as_json([blob for stored in listed(journal)[index : index + 1] for blob in stored.record.files])


@router.get("/blob")
def blob(run: NamedRun, sha256: Sha256, most: Annotated[int, Query(ge=0, le=2**24)] = 0) -> Response:
    if not most:
        return FileResponse(content_path(run, sha256), media_type="application/octet-stream", headers=_AS_BYTES)
    with content_path(run, sha256).open("rb") as file:
        return Response(file.read(most), media_type="application/octet-stream", headers=_AS_BYTES)


@router.post("/ticket")
async def ticket(
    viewer: Viewer, run: NamedRun, sha256: Sha256, name: Annotated[str, Query(max_length=4096)]
) -> Response:
    path = await run_in_threadpool(content_path, run, sha256)  # it may hash a checkpoint
    for expired in [secret for secret, each in _tickets.items() if each.expires < time.monotonic()]:
        _tickets.pop(expired, None)
    if sum(each.user == viewer.name for each in _tickets.values()) >= _MOST_TICKETS:
        raise RefusedError(f"{_MOST_TICKETS} downloads are waiting to begin; try again in a minute", "busy")
    secret = secrets.token_hex(24)
    _tickets[secret] = _Ticket(
        path=path,
        name=PurePosixPath(name).name or sha256,
        expires=time.monotonic() + _TICKET_SECONDS,
        user=viewer.name,
    )
    return as_json(secret)


@router.get("/download/{secret}")
async def download(secret: str) -> Response:
    if (found := _tickets.pop(secret, None)) is None or found.expires < time.monotonic() or not found.path.exists():
        raise RefusedError("this download's link has expired; start it again from the run's page", "not_found")
    return FileResponse(found.path, media_type="application/octet-stream", filename=found.name, headers=_AS_BYTES)

"""The routes that give the page a run's files. Whatever one holds, it goes out as bytes and never as a page."""

import functools
import os
import secrets
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse

from ranklog._base import RefusedError

from ...backends.content import safe_path
from ...read.versions import content_path, listed
from ...store import RunDir
from .replies import HEADERS, as_json
from .viewers import NamedRun, Viewer

router = APIRouter()

_TICKET_SECONDS = 60
_MOST_TICKETS = 100
_AS_BYTES = HEADERS | {"Content-Security-Policy": "default-src 'none'; sandbox"}

Sha256 = Annotated[str, Query(pattern="^[0-9a-f]{64}$", max_length=64)]


class _Ticket(NamedTuple):
    """A browser's download carries no session, and a checkpoint is too large for the page to hold."""

    content: Path | dict[str, Path]
    """One file, or several by their names in an archive."""
    name: str
    expires: float
    user: str

    @property
    def paths(self) -> list[Path]:
        return list(self.content.values()) if isinstance(self.content, dict) else [self.content]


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
    return _issue(viewer.name, PurePosixPath(name).name or sha256, path)


@router.post("/archive")
async def archive(viewer: Viewer, run: NamedRun, index: Annotated[int, Query(ge=0, le=2**62)]) -> Response:
    """A ticket for all files of an artifact as one."""
    name, members = await run_in_threadpool(_members, run, index)
    return _issue(viewer.name, f"{name}.tar", members)


def _members(run: RunDir, index: int) -> tuple[str, dict[str, Path]]:
    with run.reading() as journal:
        found = listed(journal)[index : index + 1]
    if not found:
        raise RefusedError("the run has no such file", "not_found")
    name = safe_path(found[0].record.name).replace("/", "_")
    return name, {f"{name}/{safe_path(blob.name)}": content_path(run, blob.sha256) for blob in found[0].record.files}


def _as_tar(members: dict[str, Path]) -> Iterator[bytes]:
    """As it is read, since a checkpoint fits neither in memory nor twice on the disk."""
    for name, path in members.items():
        with path.open("rb") as file:
            head = tarfile.TarInfo(name)
            status = os.fstat(file.fileno())
            head.size = status.st_size
            head.mtime = int(status.st_mtime)
            yield head.tobuf()
            yield from iter(functools.partial(file.read, 2**20), b"")
        yield bytes(-head.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _issue(user: str, name: str, content: Path | dict[str, Path]) -> Response:
    for expired in [secret for secret, each in _tickets.items() if each.expires < time.monotonic()]:
        _tickets.pop(expired, None)
    if sum(each.user == user for each in _tickets.values()) >= _MOST_TICKETS:
        raise RefusedError(f"{_MOST_TICKETS} downloads are waiting to begin; try again in a minute", "busy")
    secret = secrets.token_hex(24)
    _tickets[secret] = _Ticket(content=content, name=name, expires=time.monotonic() + _TICKET_SECONDS, user=user)
    return as_json(secret)


@router.get("/download/{secret}")
async def download(secret: str) -> Response:
    found = _tickets.pop(secret, None)
    if found is None or found.expires < time.monotonic() or not all(map(Path.exists, found.paths)):
        raise RefusedError("this download's link has expired; start it again from the run's page", "not_found")
    if isinstance(found.content, dict):
        named = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(found.name)}"}
        return StreamingResponse(_as_tar(found.content), media_type="application/x-tar", headers=_AS_BYTES | named)
    return FileResponse(found.content, media_type="application/octet-stream", filename=found.name, headers=_AS_BYTES)

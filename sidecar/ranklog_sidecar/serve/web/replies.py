"""The page's own files, and the headers of all that it is sent."""

import hashlib
from pathlib import Path
from typing import Any

import rjsmin
from fastapi import APIRouter, Response
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import Receive, Scope, Send

from ranklog._base import RefusedError

from ...model.jsonable import to_json

HEADERS = {
    # Logged HTML inherits this, so it can reach no address either. Its own styles are inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' blob: data:; media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class _Compressed(Response):
    """For text alone. As a middleware of the app, it would also compress checkpoints and the ranks' batches."""

    level = 2

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await GZipMiddleware(super().__call__, compresslevel=self.level)(scope, receive, send)


class _PageFile(_Compressed):
    """A browser asks for it once, and it is small, so it is worth compressing well."""

    level = 9


def as_json(value: Any) -> Response:
    """Bytes are JSON already."""
    return _Compressed(
        value if isinstance(value, bytes) else to_json(value), media_type="application/json", headers=HEADERS
    )


def add_files(router: APIRouter) -> None:
    """They are read once, so that an upgrade under a running daemon cannot mix two versions."""
    paths = sorted(path for path in _STATIC.rglob("*") if path.suffix in _TYPES)
    files = {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}
    modules = [name for name in files if name.endswith(".js") and not name.startswith("uplot/")]
    for name in modules:
        files[name] = rjsmin.jsmin(files[name])  # their comments and types are a third of the bytes
    # Each version has an address of its own, so a browser asks for it once, and for all modules at the same time.
    version = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
    preloads = "".join(f'<link rel="modulepreload" href="STATIC/{name}" />' for name in modules)
    page = (
        files.pop("index.html")
        .decode()
        .replace("</head>", f"{preloads}</head>")
        .replace("STATIC", f"ui/static/{version}")
    )

    @router.get("/")
    async def index() -> Response:
        return _Compressed(page, media_type="text/html", headers=HEADERS)

    @router.get(f"/ui/static/{version}/{{name:path}}")
    async def static(name: str) -> Response:
        if name not in files:
            raise RefusedError(f"there is no file {name!r}", "not_found")
        headers = HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
        return _PageFile(files[name], media_type=_TYPES[Path(name).suffix], headers=headers)

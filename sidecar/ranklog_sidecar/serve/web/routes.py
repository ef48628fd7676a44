"""Serves the page, and answers its questions for whoever has signed in.

A session travels in a header and never in a cookie, which every other port on a shared host would receive.
"""

import importlib.util
import re
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse

from ranklog._base import RefusedError
from ranklog._contract.fields import MOST_RANKS
from ranklog._contract.queries import MOST_RANKS_SHOWN, ShowCurve, ShowOverview

from ...model.jsonable import to_json
from ...store import RunDir, User
from ...store.journal import FIRST_STEP, LAST_STEP
from ..service import Service
from . import views

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    # Logged HTML inherits this, so it can reach no address either. The charts set styles inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' blob: data:; media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

Step = Annotated[int, Query(ge=FIRST_STEP, le=LAST_STEP)]


def bearer(request: Request) -> bytes:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip().encode() if scheme.lower() == "bearer" else b""


def make_router(service: Service) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    files = {path.name: path for path in _STATIC.iterdir()}

    def admit(request: Request) -> User:
        user = service.sessions.authenticate(bearer(request))
        service.quotas.count_request(user.name)
        return user

    Viewer = Annotated[User, Depends(admit)]  # noqa: N806

    def find(viewer: Viewer, user: str, id: str) -> RunDir:
        allowed = user == viewer.name or (viewer.admin and re.fullmatch(r"\w[\w.@-]{0,63}", user))
        if not (allowed and (run := service.store.freshest(service.store.place(user, id))).exists()):
            raise RefusedError(f"there is no run {id!r}", "not_found")
        return run

    Run = Annotated[RunDir, Depends(find)]  # noqa: N806

    @router.get("/")
    def page() -> Response:
        return static("index.html")

    @router.get("/ui/static/{name}")
    def static(name: str) -> Response:
        if name not in files:
            raise RefusedError(f"there is no file {name!r}", "not_found")
        return FileResponse(files[name], media_type=_TYPES[files[name].suffix], headers=_HEADERS)

    @router.get("/ui/plotly.js")
    def charts() -> Response:
        """From the installed package, which is found and not imported."""
        spec = importlib.util.find_spec("plotly")
        if spec is None or spec.origin is None:
            raise RefusedError("plotly is not installed beside the daemon", "not_found")
        headers = _HEADERS | {"Cache-Control": "max-age=86400"}
        file = Path(spec.origin).with_name("package_data") / "plotly.min.js"
        return FileResponse(file, media_type=_TYPES[".js"], headers=headers)

    @router.post("/ui/session")
    def sign_in(request: Request) -> Response:
        return _json({"session": service.sessions.open(bearer(request))})

    @router.delete("/ui/session")
    def sign_out(request: Request) -> Response:
        service.sessions.close(bearer(request))
        return _json({})

    @router.get("/ui/runs")
    def runs(viewer: Viewer) -> Response:
        return _json(
            [
                {"run": each.run, "labels": each.labels, "trouble": each.trouble}
                for each in service.store.listing(viewer).values()
            ]
        )

    @router.get("/ui/run")
    def run(run: Run) -> Response:
        return _encoded(views.answer(run, ShowOverview(run.id)))

    @router.get("/ui/curve")
    def curve(
        run: Run,
        key: str,
        first: Step = FIRST_STEP,
        last: Step = LAST_STEP,
        rank: Annotated[tuple[int, ...], Query(max_length=MOST_RANKS_SHOWN)] = (),
    ) -> Response:
        ranks = [each for each in rank if 0 <= each < MOST_RANKS]
        return _encoded(views.answer(run, ShowCurve(run.id, key, first, last, ranks)))

    @router.get("/ui/media")
    def media(run: Run, key: str, step: Step = LAST_STEP) -> Response:
        return _json(views.media(run, key, step))

    @router.get("/ui/blob")
    def blob(run: Run, sha256: Annotated[str, Query(pattern="^[0-9a-f]{64}$", max_length=64)]) -> Response:
        if not run.blobs.has(sha256):
            raise RefusedError("the run holds no such file", "not_found")
        return FileResponse(run.blobs.path(sha256), media_type="application/octet-stream", headers=_HEADERS)

    return router


def _json(value: Any) -> Response:
    return _encoded(to_json(value))


def _encoded(json: bytes) -> Response:
    return Response(json, media_type="application/json", headers=_HEADERS)

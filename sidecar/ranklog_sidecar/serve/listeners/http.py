"""The HTTP listener: the binary route that clients use, JSON routes for reading, and the web page."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ranklog import __version__
from ranklog._base import RanklogError, RefusedError
from ranklog._contract import protocol
from ranklog._contract.checks import MOST_CONTAINERS
from ranklog._contract.fields import MOST_RANKS
from ranklog._contract.protocol import Refusal, Reply
from ranklog._contract.queries import History, ListRuns, ShowRun
from ranklog._contract.records import LARGEST_STEP
from ranklog._contract.views import Page

from ...ingest import json_log
from ...ingest.json_log import JsonLog
from ...model.jsonable import to_json
from ...read import reader
from ...store import User
from .. import metrics
from ..service import Service, refusal
from ..web import bodies
from ..web.routes import add_page, without_paths
from ..web.viewers import bearer, only_the_owner

_STATUS = {
    "unauthorized": 401,
    "not_found": 404,
    "conflict": 409,
    "too_large": 413,
    "quota": 429,
    "busy": 429,
    "unavailable": 503,
}


class LogBody(BaseModel, extra="forbid"):
    """Values to log at one step."""

    data: dict[str, Any] = Field(examples=[{"loss": 0.5}])
    step: int | None = Field(None, ge=-LARGEST_STEP, le=LARGEST_STEP, description="Default: each key's last step + 1.")
    weight: float = Field(1.0, ge=0, le=1e300)
    project: str | None = Field(None, min_length=1, max_length=128, description="For a run that this call creates.")
    finish: bool = Field(False, description="End a run that has no ranks of its own.")


class Fault(BaseModel):
    """Every error has this form."""

    code: str
    detail: str


def make_page_app(service: Service) -> FastAPI:
    """For the home's owner, on a daemon with no HTTP listener of its own."""
    app = _add_page(FastAPI(openapi_url=None, dependencies=[Depends(only_the_owner)]), service)

    @app.get("/docs")
    def docs() -> None:
        raise RefusedError("this port has only the web page; `ranklog serve --http` has the API too", "not_found")

    return app


def _add_page(app: FastAPI, service: Service) -> FastAPI:
    def answer(status: int, code: str, detail: str) -> Response:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return JSONResponse({"code": code, "detail": detail}, status, headers)

    @app.exception_handler(RanklogError)
    def refuse(_: Request, error: RanklogError) -> Response:
        reply = refusal(error)
        return answer(_STATUS.get(reply.code, 400), reply.code, without_paths(reply.message, service))

    @app.exception_handler(RequestValidationError)
    def refuse_arguments(_: Request, error: RequestValidationError) -> Response:
        return answer(422, "malformed", bodies.faults(error.errors(), skip=1))

    @app.exception_handler(HTTPException)
    def refuse_route(_: Request, error: HTTPException) -> Response:
        reply = answer(error.status_code, "not_found" if error.status_code == 404 else "malformed", error.detail)
        reply.headers.update(error.headers or {})
        return reply

    add_page(app, service)
    return app


def make_app(service: Service) -> FastAPI:
    # The stock documentation page loads its scripts from a CDN.
    app: FastAPI = FastAPIOffline(
        title="ranklog",
        version=__version__,
        description="Press **Authorize**, and paste a token from `ranklog user add`.",
        responses={"4XX": {"model": Fault, "description": "A refusal"}},
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    _add_page(app, service)
    figures = metrics.registry(service)

    def admit(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> User:
        user = service.accounts.authenticate(bearer(request))
        service.quotas.count_request(user.name)
        return user

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    def prometheus() -> Response:
        return Response(generate_latest(figures), media_type=CONTENT_TYPE_LATEST)

    _add_logging(app, service, admit)
    _add_reading(app, service, admit)
    return app


def _add_logging(app: FastAPI, service: Service, admit: Callable[..., User]) -> None:
    Caller = Annotated[User, Depends(admit)]  # noqa: N806
    # With no example, the documentation page makes one up from the bounds, and "Try it out" logs at step -2**53.
    body = {"schema": LogBody.model_json_schema(), "example": {"data": {"loss": 0.5}, "step": 1}}
    schema = {"requestBody": {"required": True, "content": {"application/json": body}}}

    @app.post("/v1/runs/{id:path}/log", openapi_extra=schema)
    async def log(
        id: Annotated[str, Path(min_length=1, max_length=128)], user: Caller, request: Request
    ) -> dict[str, int]:
        """Log to a run, and make it if it is new. The answer comes once the values are committed."""
        limits = service.settings.limits
        most_items = max(MOST_CONTAINERS, 2 * limits.keys_per_call)
        longest_key = max(limits.key_length, *map(len, LogBody.model_fields))
        async with bodies.received(request, service, user) as raw:
            body = bodies.parsed(raw, LogBody, most_items=most_items, longest_key=longest_key)
            data = json_log.checked(body.data, limits)
            call = JsonLog(id, body.project, data, body.step, body.weight, body.finish)
            reply = await asyncio.wrap_future(service.log_json(user, call, len(raw)))
        if isinstance(reply, Refusal):
            raise RefusedError(reply.message, reply.code)
        return {"logged": len(data)}

    @app.post("/v1/batch", include_in_schema=False)
    async def batch(request: Request) -> Response:
        reply: Reply
        try:
            user = service.accounts.authenticate(bearer(request))
            async with bodies.received(request, service, user) as frame:
                answered = service.submit(frame, lambda: user)
            reply = await asyncio.wrap_future(answered)
        except RanklogError as error:
            reply = refusal(error)
        status = _STATUS.get(reply.code, 400) if isinstance(reply, Refusal) else 200
        return Response(protocol.encode(reply), status, media_type="application/octet-stream")


def _add_reading(app: FastAPI, service: Service, admit: Callable[..., User]) -> None:
    Caller = Annotated[User, Depends(admit)]  # noqa: N806

    @app.get("/v1/runs")
    def runs(user: Caller) -> Response:
        """The same as `ranklog runs --json`."""
        return Response(to_json(reader.answer(service.store, user, ListRuns())), media_type="application/json")

    @app.get("/v1/runs/{id:path}/history")
    def history(
        id: str,
        user: Caller,
        key: str | None = None,
        rank: Annotated[int | None, Query(ge=0, lt=MOST_RANKS)] = None,
        attempt: Annotated[int | None, Query(ge=1, le=2**62)] = None,
    ) -> Response:
        """The run's rows, by step."""
        run = service.store.find(user, id)

        def page(after: int | None) -> Page:
            if live := run.ask_live(History(run.id, key, rank, after, attempt=attempt), Page):
                return live
            with run.reading() as journal:
                return reader.Reader(journal).page(key, rank, after, attempt=attempt)

        def stream(current: Page) -> Iterator[bytes]:
            separator = b""
            yield b"["
            while True:
                if current.rows:
                    yield separator + to_json(current.rows)[1:-1]
                    separator = b","
                if current.after is None:
                    break
                current = page(current.after)
            yield b"]"

        return StreamingResponse(stream(page(None)), media_type="application/json")

    @app.get("/v1/runs/{id:path}")
    def show(id: str, user: Caller) -> Response:
        """The same as `ranklog show --json`. The id may also be a name, or the start of an id."""
        return Response(to_json(reader.answer(service.store, user, ShowRun(id))), media_type="application/json")


class HttpServer:
    """Serves an app on a thread."""

    def __init__(
        self, app: FastAPI, host: str, port: int, cert: PathLike[str] | None = None, key: PathLike[str] | None = None
    ) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, backlog=4096)
        except OSError as error:
            raise RanklogError(f"cannot listen on {host}:{port}: {error.strerror or error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme = "https" if cert else "http"
        url_host = f"[{host}]" if ":" in host else host
        _, bound_port, *_ = listener.getsockname()
        self.address = f"{scheme}://{url_host}:{bound_port}"
        config = uvicorn.Config(
            app,
            ssl_certfile=cert,
            ssl_keyfile=key,
            log_config=None,
            log_level="warning",
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=1,
            timeout_keep_alive=30,
            server_header=False,
            proxy_headers=False,  # or any user of the host could name another's connection as their own
        )
        try:
            config.load()
        except OSError as error:
            raise RanklogError(
                f"cannot use {cert} and {key} as a PEM certificate and its key: {error.strerror}"
            ) from None
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(1.5)

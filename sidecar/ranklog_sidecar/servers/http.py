"""The HTTP listener: the binary route that clients use, and JSON routes for reading."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from ranklog import __version__, _protocol
from ranklog._errors import RanklogError
from ranklog._protocol import MOST_RANKS, ListRuns, Refusal, Reply, ShowRun
from ranklog._views import Page

from .. import reader
from ..accounts import Accounts, User
from ..jsonable import to_json
from ..service import Service, refusal

_STATUS = {"unauthorized": 401, "not_found": 404, "conflict": 409, "too_large": 413, "unavailable": 503}


def make_app(service: Service, accounts: Accounts) -> FastAPI:
    # The stock documentation pages load their scripts from a CDN.
    app = FastAPI(title="ranklog", version=__version__, docs_url=None, redoc_url=None, openapi_url=None)

    def authenticate(request: Request) -> User:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return accounts.authenticate(token.strip().encode() if scheme.lower() == "bearer" else b"")

    Caller = Annotated[User, Depends(authenticate)]  # noqa: N806

    @app.exception_handler(RanklogError)
    def refuse(_: Request, error: RanklogError) -> Response:
        reply = refusal(error)
        headers = {"WWW-Authenticate": "Bearer"} if reply.code == "unauthorized" else None
        return JSONResponse({"code": reply.code, "detail": reply.message}, _STATUS.get(reply.code, 400), headers)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/v1/batch")
    async def batch(request: Request) -> Response:
        reply: Reply
        try:
            user = authenticate(request)
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                service.check_size(len(body))
            reply = await asyncio.wrap_future(service.submit(bytes(body), lambda: user))
        except RanklogError as error:
            reply = refusal(error)
        except ClientDisconnect:
            reply = Refusal("malformed", "the request was cut short")
        status = _STATUS.get(reply.code, 400) if isinstance(reply, Refusal) else 200
        return Response(_protocol.encode(reply), status, media_type="application/octet-stream")

    @app.get("/v1/runs")
    def runs(user: Caller) -> Response:
        return Response(to_json(reader.answer(service.store, user, ListRuns())), media_type="application/json")

    @app.get("/v1/runs/{id:path}/history")
    def history(
        id: str, user: Caller, key: str | None = None, rank: Annotated[int | None, Query(ge=0, lt=MOST_RANKS)] = None
    ) -> Response:
        run = service.store.find(user, id)

        def page(after: int | None) -> Page:
            with run.reading() as journal:
                return reader.Reader(journal).page(key, rank, after)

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
        return Response(to_json(reader.answer(service.store, user, ShowRun(id))), media_type="application/json")

    return app


class HttpServer:
    def __init__(self, service: Service, accounts: Accounts, host: str, port: int) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, backlog=4096)
        except OSError as error:
            raise RanklogError(f"cannot listen on {host}:{port}: {error.strerror or error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            make_app(service, accounts), log_config=None, log_level="warning", access_log=False, lifespan="off",
            timeout_graceful_shutdown=1, timeout_keep_alive=30, server_header=False,
        )  # fmt: skip
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(1.5)

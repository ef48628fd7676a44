"""Reads a request's body, once it is known who sends it, and within limits.

No route declares a body to FastAPI, which would read all of it before any dependency has checked the sender.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from ranklog._base import RefusedError

from ...model.containers import has_more_json_items
from ...store import User
from ..service import Service

Model = TypeVar("Model", bound=BaseModel)

_LONGEST_SILENCE = 60.0
_MOST_FAULTS = 5


@contextlib.asynccontextmanager
async def received(request: Request, service: Service, user: User, most: int | None = None) -> AsyncIterator[bytes]:
    """The body, which counts towards the user's memory until the block ends. The default limit is that of a frame."""
    service.check_size(int(request.headers.get("Content-Length", 0)), most)
    chunks: list[bytes] = []
    size = 0
    try:
        stream = request.stream()
        while chunk := await _next_chunk(stream):
            service.check_size(size + len(chunk), most)
            service.in_flight.add(user.name, len(chunk), held=size)
            size += len(chunk)
            chunks.append(chunk)
        body = b"".join(chunks)
        chunks.clear()
        yield body
    finally:
        service.in_flight.remove(user.name, size)


async def _next_chunk(stream: AsyncIterator[bytes]) -> bytes:
    """Empty at the end."""
    try:
        return await asyncio.wait_for(anext(stream), _LONGEST_SILENCE)
    except (ClientDisconnect, asyncio.TimeoutError):
        raise RefusedError("the request was cut short", "unavailable") from None


def parsed(body: bytes, model: type[Model], *, most_items: int, longest_key: int) -> Model:
    """As JSON, whatever its content type, since curl's default is a form."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if any(len(key) > longest_key for key, _ in pairs):  # each key below it would repeat it
            raise RefusedError(f"a key must have 1 to {longest_key} characters")
        return dict(pairs)

    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        if has_more_json_items(text, most_items):
            raise RefusedError(f"the body may have {most_items} values, lists and objects in all", "too_large")
        return model.model_validate(json.loads(text, object_pairs_hook=as_dict))
    except ValidationError as error:
        raise RefusedError(faults(error.errors())) from None
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"the body is not JSON: {error}") from None


def faults(errors: Sequence[Any], skip: int = 0) -> str:
    """The first of pydantic's errors, each after its place, of which `skip` leaves out the start."""
    return "; ".join(f"{'.'.join(map(str, each['loc'][skip:]))}: {each['msg']}" for each in errors[:_MOST_FAULTS])

"""Puts the page into an app, with the routes by which it reads runs."""

import importlib
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response

from ranklog._base import RanklogError, SharedHome
from ranklog._contract.fields import MOST_RANKS
from ranklog._contract.queries import (
    MOST_RANKS_SHOWN,
    PageQuery,
    ShowBrief,
    ShowCurve,
    ShowHeat,
    ShowMachines,
    ShowOverview,
    ShowReport,
)

from ...model.jsonable import to_json
from ...read import reader
from ...store import User
from ..service import Service
from . import changes, console, files, replies, table, viewers, views
from .replies import as_json
from .table import TableQuery
from .values import KnownValues
from .viewers import Daemon, NamedRun, Viewer

MOST_COMPARED = 50

_reading = APIRouter()
_turns = defaultdict[str, threading.Lock](threading.Lock)
"""A viewer's charts are drawn one by one. Side by side they would fight for the GIL, and all come last."""

_Runs = Annotated[tuple[str, ...], Query(max_length=MOST_COMPARED)]
_Texts = Annotated[tuple[str, ...], Query(max_length=200)]
_Search = Annotated[str, Query(max_length=1000)]
_Edge = Annotated[float | None, Query(allow_inf_nan=False)]


def add_page(app: FastAPI, service: Service) -> None:
    importlib.import_module("numpy")  # now, or a viewer's first chart would wait for it
    app.state.service = service
    app.state.values = KnownValues(service.store, service.home.control / "table.cache")
    own = APIRouter()
    replies.add_files(own)
    app.include_router(own, include_in_schema=False)
    for router in (viewers.router, _reading, changes.router, files.router):
        app.include_router(router, prefix="/ui", include_in_schema=False)


def without_paths(message: str, service: Service) -> str:
    """Take runs' paths out of a message. They are of no use to a browser, and not every account's business."""
    roots = "|".join(re.escape(str(home.runs)) for home in (service.home, SharedHome.find()) if home)
    return re.sub(rf"({roots})/[^\s:]*", "the run's journal", message)


async def _table_query(
    search: _Search = "",
    state: str = "",
    project: str = "",
    owner: str = "",
    where: _Texts = (),
    sort: str = "",
    group: str = "",
    column: _Texts = (),
    most: Annotated[int, Query(ge=1, le=10**6)] = 100,
    offset: Annotated[int, Query(ge=-1440, le=1440)] = 0,
) -> TableQuery:
    return TableQuery(search, (state, project, owner), where, sort, group, column, most, offset)


async def _window(first: _Edge = None, last: _Edge = None) -> tuple[float, float] | None:
    return None if first is None or last is None else (min(first, last), max(first, last))


_Table = Annotated[TableQuery, Depends(_table_query)]
_Window = Annotated[tuple[float, float] | None, Depends(_window)]


def _runs_of(request: Request, service: Service, viewer: User, query: TableQuery) -> tuple[list[table.ListedRun], int]:
    """The runs that the viewer may read, and how many of them still lack their values."""
    listed = service.store.readable(viewer)
    values, unread = request.app.state.values.of(listed, query.keys)
    return [table.ListedRun(each, values.get(name, {})) for name, each in listed.items()], unread


@_reading.get("/runs")
def runs(request: Request, service: Daemon, viewer: Viewer, query: _Table) -> Response:
    found, unread = _runs_of(request, service, viewer, query)
    answer = table.table(found, query, is_whole=not unread)
    answer.unread = unread
    return as_json(answer)


@_reading.get("/columns")
def columns(request: Request, service: Daemon, viewer: Viewer, query: _Table) -> Response:
    found, _ = _runs_of(request, service, viewer, query)
    return as_json(table.offered(found, query))


@_reading.get("/run")
def overview(run: NamedRun) -> Response:
    return as_json(views.answer(run, ShowOverview(run.id)))


@_reading.get("/briefs")
def briefs(service: Daemon, viewer: Viewer, run: _Runs) -> Response:
    return _of_each(service, viewer, run, ShowBrief)


@_reading.get("/curves")
def curves(
    service: Daemon,
    viewer: Viewer,
    run: _Runs,
    key: str,
    window: _Window,
    axis: Annotated[str, Query(pattern="^(step$|time$|key:)")] = "step",
    rank: Annotated[tuple[int, ...], Query(max_length=MOST_RANKS_SHOWN)] = (),
    smoothing: Annotated[float, Query(ge=0, lt=1)] = 0.0,
    alone: bool = True,
) -> Response:
    ranks = tuple(each for each in rank if 0 <= each < MOST_RANKS)

    def query(id: str) -> ShowCurve:
        return ShowCurve(id, key, axis=axis, window=window, ranks=ranks, alone=alone, smoothing=smoothing)

    with _turns[viewer.name]:
        return _of_each(service, viewer, run, query)


@_reading.get("/heat")
def heat(run: NamedRun, window: _Window, key: str | None = None) -> Response:
    return as_json(views.answer(run, ShowHeat(run.id, key, window)))


@_reading.get("/machines")
def machines(run: NamedRun, window: _Window, axis: Literal["step", "time"] = "step") -> Response:
    return as_json(views.answer(run, ShowMachines(run.id, axis, window)))


@_reading.get("/report")
def time_report(run: NamedRun) -> Response:
    return as_json(reader.answer_about(run, ShowReport(run.id)))


@_reading.get("/media")
def media(run: NamedRun, key: str, index: Annotated[int | None, Query(ge=0)] = None) -> Response:
    return as_json(views.gallery(run, key, index))


@_reading.get("/console")
def console_lines(
    run: NamedRun,
    rank: Annotated[int | None, Query(ge=0, lt=MOST_RANKS)] = None,
    search: _Search = "",
    before: Annotated[int | None, Query(ge=1, le=2**62)] = None,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
) -> Response:
    return as_json(console.page(run, rank, search, before, after))


def _of_each(
    service: Service, viewer: User, references: tuple[str, ...], query: Callable[[str], PageQuery]
) -> Response:
    """A list of each run's answer or error, so that one run's trouble does not hide the others."""
    answers = []
    for reference in references:
        try:
            run = viewers.find(service, viewer, reference)
            answers.append(views.answer(run, query(run.id)))
        except RanklogError as error:
            answers.append(to_json({"error": without_paths(str(error), service)}))
    return as_json(b"[" + b",".join(answers) + b"]")

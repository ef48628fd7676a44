"""Reads all of a journal. A snapshot may come from anywhere, so a right checksum does not prove a row sound."""

import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

from ranklog._contract import integers
from ranklog._contract.records import Attachments, Console, Files, Media, Part, RowValue, Stepped, System

from ...model.detect.alerts import RaisedAlert
from ...model.downsample import ChartRow
from ...model.writer import Writer
from . import checksums, schema
from .shelves import Shelf, names_in
from .state import RunState
from .table import Table

_TYPES = {"INTEGER": (int,), "REAL": (float,), "TEXT": (str,), "BLOB": (bytes,), "": (int, float, str, bytes)}
_MAY_BE_NULL = "axes", "value", "low", "high"
_RECORDS: dict[tuple[str, str], Any] = {
    ("writers", "state"): Writer,
    ("points", "data"): dict[str, RowValue | Part],
    ("unplaced", "record"): Stepped,
    ("open_steps", "cells"): list[tuple[tuple[str, ...], str]],
    ("rows", "value"): list[Media],
    ("outline", "marks"): list[ChartRow],
    ("alerts", "record"): RaisedAlert,
    ("entries", "data"): dict[str, RowValue],
    ("waiting", "record"): Attachments | Files,
    ("files", "record"): Files,
    ("notes", "record"): Console | System,
}
"""What each column of MessagePack holds. Any other may hold anything."""


def verify(db: sqlite3.Connection, tables: Mapping[str, Table], *, has_checksums: bool) -> None:
    checksums.check_structure(db)
    for table in tables.values():
        if table.layout.has_total:
            if has_checksums:
                checksums.check_total(db, table.layout)
            _read_whole(table)
    for name in schema.SHELVES:
        shelf = Shelf(tables, name)
        for extent in shelf.extents():
            shelf.load(extent)


def _decoder(table: str, column: str) -> Callable[[bytes], object]:
    if table == "run":
        return RunState.decode
    if column == "names":
        return names_in
    return integers.decoder(_RECORDS.get((table, column), Any))


def _read_whole(table: Table) -> None:
    layout = table.layout
    columns = [(name, _TYPES[kind], _decoder(layout.name, name)) for name, kind in layout.columns.items()]
    for row in table.select():
        for (name, types, decode), value in zip(columns, row, strict=True):
            if not isinstance(value, types) and not (value is None and name in _MAY_BE_NULL):
                raise sqlite3.DatabaseError(f"a row of `{layout.name}` has a {name} of the wrong type")
            if type(value) is bytes:
                decode(value)

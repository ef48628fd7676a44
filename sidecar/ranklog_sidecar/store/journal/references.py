"""Checks that a journal's tables agree with each other. Those of a snapshot from elsewhere may not."""

import sqlite3
from typing import Any

import msgspec

from ranklog._contract.records import Aggregate, Reducer

from .contents import FIRST_STEP
from .queries import Journal

_WRITERS_SETTINGS = "config", "summary", "define", "job", "details", "labels", "carried", "time"
_DEFINED: dict[str, Any] = {
    "reduce": Reducer,
    "default_reduce": Reducer,
    "per_rank": bool,
    "summary": Aggregate | list[Aggregate],
    "step_metric": str,
}
"""What each field of a `define_metric` call holds."""


def check(journal: Journal) -> None:
    """It reads no block, so it is quick for a long run too."""
    with journal.transaction():
        if journal.state().world_size < 1:
            raise sqlite3.DatabaseError("its run has no ranks")
        writers = {setting.writer for kind in _WRITERS_SETTINGS for setting in journal.settings(kind)}
        writers.update(journal.unplaced_writers())
        writers.update(writer for writer, _ in journal.waiting())
        keys: set[str] = set()
        for extent in journal.point_blocks.extents():
            writers.add(extent.owner)
            keys.update(extent.keys)
        for point in journal.loose_after(FIRST_STEP):
            writers.add(point.writer)
            keys.update(point.data)
        if not writers <= {writer.number for writer in journal.writers()}:
            raise sqlite3.DatabaseError("it has records of a writer that it does not list")
        if not keys <= journal.series().keys():
            raise sqlite3.DatabaseError("it has values of a key that it does not list")
        for setting in journal.settings("define"):
            field, has_pattern, _ = str(setting.key).partition(":")
            if not has_pattern:
                raise sqlite3.DatabaseError("a metric's definition names no metric")
            msgspec.msgpack.decode(setting.value, type=_DEFINED.get(field, Any))

"""The tables. A new journal is made as format 1 and then upgraded, so old and new files cannot differ."""

import functools
import hashlib
import re
from collections.abc import Iterator

from .checksums import Layout

FORMAT = 4
APPLICATION_ID = int.from_bytes(b"RLOG", "big")

FIRST = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE run (state BLOB NOT NULL);
CREATE TABLE writers (number INTEGER PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE settings (kind TEXT, key TEXT, writer INTEGER, time REAL, value BLOB,
                       PRIMARY KEY (kind, writer, key));
CREATE TABLE points (step INTEGER, writer INTEGER, serial INTEGER, time REAL, weight REAL, data BLOB,
                     PRIMARY KEY (step, writer, serial)) WITHOUT ROWID;
CREATE TABLE open_steps (step INTEGER PRIMARY KEY, opened REAL, attempt INTEGER, cells BLOB);
CREATE INDEX open_steps_by_age ON open_steps (opened);
CREATE TABLE series (id INTEGER PRIMARY KEY, key TEXT UNIQUE, closed_to INTEGER, attempt INTEGER, step INTEGER);
CREATE TABLE rows (series INTEGER, step INTEGER, value, n INTEGER, attempt INTEGER, time REAL,
                   PRIMARY KEY (series, step)) WITHOUT ROWID;
CREATE TABLE entries (number INTEGER PRIMARY KEY, step INTEGER, time REAL, queued REAL, data BLOB, has_media INTEGER);
CREATE INDEX entries_with_media ON entries (number) WHERE has_media;
CREATE TABLE waiting (writer INTEGER, serial INTEGER, record BLOB, PRIMARY KEY (writer, serial));
CREATE TABLE files (number INTEGER PRIMARY KEY, name TEXT, rank INTEGER, contested INTEGER, record BLOB);
CREATE INDEX files_by_name ON files (name);
CREATE TABLE notes (number INTEGER PRIMARY KEY, rank INTEGER, host TEXT, record BLOB);
CREATE TABLE blobs (sha256 TEXT, data BLOB);
"""

_ADDED_IN_2 = (
    "outline (series INTEGER, last INTEGER, marks BLOB, PRIMARY KEY (series, last)) WITHOUT ROWID",
    "alerts (number INTEGER PRIMARY KEY, record BLOB)",
)

_REWINDS = "rewinds (series INTEGER, attempt INTEGER, step INTEGER, PRIMARY KEY (series, attempt)) WITHOUT ROWID"
_UNPLACED = "unplaced (writer INTEGER, serial INTEGER, arrived REAL, record BLOB, PRIMARY KEY (writer, serial))"

_BLOCKS = "(id INTEGER PRIMARY KEY, owner INTEGER, first INTEGER, last INTEGER, length INTEGER, names BLOB, data BLOB)"
SHELVES = "point", "row", "entry"


def _layout(name: str, columns: str, *keys: str, has_total: bool = True) -> Layout:
    pairs = (column.partition(" ") for column in columns.split(", "))
    return Layout(name, {column: kind for column, _, kind in pairs}, keys, has_total)


_LABEL = "id INTEGER, owner INTEGER, first INTEGER, last INTEGER, length INTEGER, names BLOB"
_POINT = "step INTEGER, writer INTEGER, serial INTEGER, time REAL, weight REAL, data BLOB, axes BLOB"
_ROW = "series INTEGER, step INTEGER, value, n INTEGER, attempt INTEGER, time REAL, low, high"
_ENTRY = "number INTEGER, step INTEGER, time REAL, queued REAL, data BLOB, has_media INTEGER, axes BLOB"

_KEPT_IN_4 = (
    _layout("run", "state BLOB"),
    _layout("writers", "number INTEGER, state BLOB"),
    _layout("settings", "kind TEXT, key TEXT, writer INTEGER, time REAL, value BLOB"),
    _layout("points", _POINT, "step", "writer", "serial"),
    _layout("unplaced", "writer INTEGER, serial INTEGER, arrived REAL, record BLOB"),
    _layout("open_steps", "step INTEGER, opened REAL, attempt INTEGER, cells BLOB"),
    _layout("series", "id INTEGER, key TEXT, closed_to INTEGER, attempt INTEGER, step INTEGER"),
    _layout("rows", _ROW, "series", "step", "attempt", "value"),
    _layout("incomplete", "series INTEGER, step INTEGER", "series", "step"),
    _layout("rewinds", "series INTEGER, attempt INTEGER, step INTEGER", "series", "attempt"),
    _layout("outline", "series INTEGER, last INTEGER, marks BLOB", "series", "last"),
    _layout("alerts", "number INTEGER, record BLOB", "number"),
    _layout("entries", _ENTRY, "number", "has_media"),
    _layout("waiting", "writer INTEGER, serial INTEGER, record BLOB"),
    _layout("files", "number INTEGER, name TEXT, rank INTEGER, contested INTEGER, record BLOB"),
    _layout("notes", "number INTEGER, rank INTEGER, host TEXT, record BLOB", "number"),
)
_ADDED_IN_4 = (
    *(_layout(f"{shelf}_labels", _LABEL) for shelf in SHELVES),
    *(_layout(f"{shelf}_data", "id INTEGER, data BLOB", has_total=False) for shelf in SHELVES),
)
LAYOUTS = *_KEPT_IN_4, *_ADDED_IN_4
"""All tables but `totals`, and `blobs`, whose content has its hash."""


def _blocks_of(layout: Layout) -> str:
    """The table of format 3 that held a block's label and its data in one row."""
    return f"{layout.name.partition('_')[0]}_blocks"


def _add_checksums() -> Iterator[str]:
    """A label is kept apart from its data, so that all labels can be checked without reading every block."""
    for layout in _KEPT_IN_4:
        yield f"ALTER TABLE {layout.name} ADD COLUMN checksum INTEGER"
        yield f"UPDATE {layout.name} SET checksum = checksum({layout.listed})"
    for layout in _ADDED_IN_4:
        others = ", ".join(f"{column} {kind}" for column, kind in layout.columns.items() if column != "id")
        yield f"CREATE TABLE {layout.name} (id INTEGER PRIMARY KEY, {others}, checksum INTEGER)"
        yield f"INSERT INTO {layout.name} SELECT {layout.listed}, checksum({layout.listed}) FROM {_blocks_of(layout)}"
    for shelf in SHELVES:
        yield f"DROP TABLE {shelf}_blocks"
    yield "CREATE TABLE totals (name TEXT PRIMARY KEY, total INTEGER) WITHOUT ROWID"
    for layout in LAYOUTS:
        if layout.has_total:
            yield f"INSERT INTO totals VALUES ('{layout.name}', ({layout.total}))"


UPGRADES = {
    1: (
        "ALTER TABLE rows ADD COLUMN low",
        "ALTER TABLE rows ADD COLUMN high",
        *(f"CREATE TABLE {table}" for table in _ADDED_IN_2),
        "PRAGMA user_version = 2",
    ),
    2: (
        "CREATE TABLE incomplete (series INTEGER, step INTEGER, PRIMARY KEY (series, step)) WITHOUT ROWID",
        f"CREATE TABLE {_REWINDS}",
        "ALTER TABLE points ADD COLUMN axes BLOB",
        "ALTER TABLE entries ADD COLUMN axes BLOB",
        f"CREATE TABLE {_UNPLACED}",
        *(f"CREATE TABLE {shelf}_blocks {_BLOCKS}" for shelf in SHELVES),
        "CREATE INDEX point_blocks_by_end ON point_blocks (last, first)",
        "CREATE INDEX point_blocks_by_writer ON point_blocks (owner, last, first, length)",
        "CREATE INDEX row_blocks_by_series ON row_blocks (owner, last, first)",
        "CREATE INDEX entry_blocks_by_end ON entry_blocks (last, first)",
        "PRAGMA user_version = 3",
    ),
    3: (
        *_add_checksums(),
        "CREATE INDEX point_labels_by_end ON point_labels (last, first)",
        "CREATE INDEX point_labels_by_writer ON point_labels (owner, last, first, length)",
        "CREATE INDEX row_labels_by_series ON row_labels (owner, last, first)",
        "CREATE INDEX entry_labels_by_end ON entry_labels (last, first)",
        "PRAGMA user_version = 4",
    ),
}
"""By the format that each starts from. A writer applies them as it opens the file."""

_BEFORE_3 = (
    "CREATE TEMP VIEW points AS SELECT *, NULL axes FROM main.points",
    "CREATE TEMP VIEW entries AS SELECT *, NULL axes FROM main.entries",
    "CREATE TEMP TABLE incomplete (series INTEGER, step INTEGER)",
    f"CREATE TEMP TABLE {_REWINDS}",
    f"CREATE TEMP TABLE {_UNPLACED}",
    *(f"CREATE TEMP TABLE {layout.name} ({layout.listed})" for layout in _ADDED_IN_4),
)

READ_AS_CURRENT = {
    1: (
        "CREATE TEMP VIEW rows AS SELECT *, NULL low, NULL high FROM main.rows",
        *(f"CREATE TEMP TABLE {table}" for table in _ADDED_IN_2),
        *_BEFORE_3,
    ),
    2: _BEFORE_3,
    3: tuple(f"CREATE TEMP VIEW {each.name} AS SELECT {each.listed} FROM {_blocks_of(each)}" for each in _ADDED_IN_4),
}
"""What makes an older file look current, but for the checksums, to one reader, which may not change it."""

FINGERPRINTS = {
    1: "a1176843dae16640aa2dddfa4096a966",
    2: "baa5b1f6a70cdc9c7932a20757e30216",
    3: "3aa603d89eeedc13bed376990e303540",
    4: "0c8877ab0bc1fee84182acb21cf00ac2",
}
"""Of each format's schema. A file with any other is not read: its views and triggers would run as our queries."""


@functools.lru_cache(maxsize=8)
def fingerprint(statements: str) -> str:
    """It ignores the spaces and the place of an added column, which are SQLite's to choose."""
    words = sorted(" ".join(sorted(re.findall(r"\w+|\S", statement))) for statement in statements.split(";"))
    return hashlib.sha256("\n".join(words).encode()).hexdigest()[:32]

"""The tables. A new journal is made as format 1 and then upgraded, so old and new files cannot differ."""

FORMAT = 3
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
SHELVES = "point_blocks", "row_blocks", "entry_blocks"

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
        *(f"CREATE TABLE {shelf} {_BLOCKS}" for shelf in SHELVES),
        "CREATE INDEX point_blocks_by_end ON point_blocks (last, first)",
        "CREATE INDEX point_blocks_by_writer ON point_blocks (owner, last, first, length)",
        "CREATE INDEX row_blocks_by_series ON row_blocks (owner, last, first)",
        "CREATE INDEX entry_blocks_by_end ON entry_blocks (last, first)",
        "PRAGMA user_version = 3",
    ),
}
"""By the format that each starts from. A writer applies them as it opens the file."""

_EMPTY_BEFORE_3 = f"CREATE TEMP TABLE {_REWINDS}", *(f"CREATE TEMP TABLE {shelf} {_BLOCKS}" for shelf in SHELVES)

READ_AS_CURRENT = {
    1: (
        "CREATE TEMP VIEW rows AS SELECT series, step, value, n, attempt, time, NULL low, NULL high FROM main.rows",
        *(f"CREATE TEMP TABLE {table}" for table in _ADDED_IN_2),
        *_EMPTY_BEFORE_3,
    ),
    2: _EMPTY_BEFORE_3,
}
"""What makes an older file look current to one reader, which may not change it."""

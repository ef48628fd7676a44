"""A snapshot may come from anywhere. Whatever it claims, it is read or refused, quickly and in little memory."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from ranklog._base import Home, RanklogError
from ranklog_sidecar.cli.snapshot_file import SnapshotFile
from ranklog_sidecar.model.columns.block import Block
from ranklog_sidecar.store import Store, snapshots
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP, packing
from ranklog_sidecar.store.journal.shelves import Extent
from tests.support.lab import RANKLOG

# Format 3 has no checksums, so a change reaches the parsers, as one with forged checksums would.
SNAPSHOT = Path(__file__).parents[2] / "fixtures/format3/run.ranklog"
CAPPED = ["prlimit", f"--data={2**29}", "--cpu=20"]
SEEDED = settings(derandomize=True, deadline=None, database=None)

encode = msgspec.msgpack.encode


def changed(path, *statements):
    shutil.copyfile(SNAPSHOT, path)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        for statement, *values in statements:
            db.execute(statement, values)
    return path


def zeros(size):
    """A few kilobytes that expand to so many bytes."""
    stream = zstandard.ZstdCompressor(level=1).compressobj(size)
    return b"".join(stream.compress(bytes(10**7)) for _ in range(size // 10**7)) + stream.flush()


def long_block():
    return [("UPDATE row_blocks SET length = 200000000, data = ?", encode(([zeros(16 * 10**8)] * 7, None)))]


def wide_block():
    line = zstandard.compress(bytes(8 * 4096))
    names, data = encode((["value"], [""] * 50_000)), encode(([line] * 50_005, None))
    return [("UPDATE row_blocks SET length = 4096, names = ?, data = ?", names, data)]


def long_line():
    return [("UPDATE row_blocks SET data = ?", encode(([zeros(10**9)] * 7, None)))]


def endless_view():
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT zeroblob(999999) state FROM n"
    return [("DROP TABLE run",), (f"CREATE VIEW run AS {endless}",)]


def trigger():
    return [("CREATE TRIGGER t AFTER UPDATE ON run BEGIN INSERT INTO blobs VALUES ('', zeroblob(999999999)); END",)]


def text_for_numbers():
    return [("UPDATE row_blocks SET data = 'text'",)]


def other_content():
    return [("UPDATE blobs SET data = x'00'",)]


def deep_record():
    return [("UPDATE entries SET axes = ?", b"\x91" * 10**6 + b"\x01"), ("UPDATE points SET axes = ?", b"\x91" * 10**6)]


@pytest.mark.parametrize(
    ("make", "commands", "words"),
    [
        (long_block, ["sync", "history"], "claims 200,000,000 items"),
        (wide_block, ["sync", "history"], "claims 4,096 items of 50,005 numbers"),
        (long_line, ["sync"], "wrong size"),
        (endless_view, ["sync", "show"], "its tables are not those of format 3"),
        (trigger, ["sync"], "its tables are not those of format 3"),
        (text_for_numbers, ["sync"], "its numbers are missing"),
        (other_content, ["sync"], "a file in it does not match its hash"),
        (deep_record, ["sync"], "is damaged"),
    ],
)
def test_a_bomb_is_refused_under_a_cap_on_memory_and_time(lab, make, commands, words):
    file = changed(lab.work / "bomb.ranklog", *make())
    for command in commands:
        job = lab.start(*CAPPED, *RANKLOG, command, file, OPENBLAS_NUM_THREADS=1).wait(1)
        assert (words in " ".join(job.stderr.split()), "Traceback" in job.stderr) == (True, False), job.stderr
    assert lab.runs() == []


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE settings SET writer = writer + 90", "a writer that it does not list"),
        ("UPDATE points SET writer = writer + 90", "a writer that it does not list"),
        ("UPDATE point_blocks SET owner = 90", "a writer that it does not list"),
        ("DELETE FROM series", "a key that it does not list"),
        ("UPDATE settings SET value = x'07' WHERE kind = 'define'", "Expected"),
        ("UPDATE OR IGNORE settings SET key = 'x' WHERE kind = 'define'", "names no metric"),
    ],
)
def test_tables_that_disagree_are_damage(tmp_path, statement, words):
    file = changed(tmp_path / "forged.ranklog", (statement,))
    with pytest.raises(RanklogError, match=f"forged.ranklog is damaged.*{words}"):
        SnapshotFile(file)
    with pytest.raises(RanklogError, match=f"forged.ranklog is damaged.*{words}"):
        snapshots.stage(Store(Home(tmp_path / "home").prepare()), file, tmp_path / "scratch")


def edits_of(data):
    """The bytes with a stretch replaced."""
    cuts = st.tuples(st.integers(0, len(data)), st.integers(0, 8), st.binary(max_size=8))
    return cuts.map(lambda cut: data[: cut[0]] + cut[2] + data[cut[0] + cut[1] :])


@pytest.mark.parametrize("length", [5, 100], ids=["plain", "compressed"])
def test_any_bytes_are_a_block_of_the_labels_shape_or_are_refused(length):
    matrix = np.arange(6.0 * length).reshape(6, length)
    packed = packing.pack(Block(1, ("a", "b"), matrix, np.ones((2, length), np.bool_)))
    extent = Extent(1, 1, 0, length - 1, length, encode((("a", "b"), ())))
    assert np.array_equal(packing.unpack(extent, packed, None).matrix, matrix)

    @given(edits_of(packed), st.just(length) | st.integers(), st.sampled_from([None, ["b"]]))
    @settings(SEEDED, max_examples=400)
    def check(data, claimed, only):
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            block = packing.unpack(extent._replace(length=claimed), data, only)
            assert (len(block), block.first, block.last) == (claimed, 0, length - 1)
            assert len(block.numbers(0)) == claimed

    check()


def stored_cells():
    """By table and column, the first row's value."""
    with contextlib.closing(sqlite3.connect(f"{SNAPSHOT.as_uri()}?immutable=1", uri=True)) as db:
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            cursor = db.execute(f"SELECT * FROM {table}")
            for (column, *_), value in zip(cursor.description, cursor.fetchone() or (), strict=False):
                yield table, column, value


def test_any_value_in_any_column_is_refused_or_gives_a_run_that_can_be_read(tmp_path):
    store = Store(Home(tmp_path / "home").prepare())
    anything = st.none() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text(max_size=4) | st.binary(max_size=4)
    outcomes = set()

    @given(st.sampled_from(list(stored_cells())), st.data())
    @settings(SEEDED, max_examples=int(os.environ.get("TEST_FLIPS", 100)))
    def check(cell, data):
        table, column, old = cell
        new = data.draw(edits_of(old) if isinstance(old, bytes) else anything)
        try:
            file = changed(tmp_path / "file", (f"UPDATE {table} SET {column} = ? WHERE {column} IS ?", new, old))
        except sqlite3.IntegrityError:
            return
        try:
            run, _ = snapshots.stage(store, file, tmp_path / "scratch")
        except RanklogError:
            outcomes.add("refused")
            return
        run.take_incoming()
        with run.reading() as journal:
            rows = [journal.rows(series.id, FIRST_STEP, LAST_STEP) for series in journal.series().values()]
            assert all([rows, list(journal.points_after(FIRST_STEP)), list(journal.entries_after(0))])
        outcomes.add("read")

    check()
    assert outcomes == {"read", "refused"}

"""A changed byte anywhere in a journal gives the right answer or an error, and never a wrong answer."""

import contextlib
import math
import os
import random
import sqlite3

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranklog._base import RanklogError
from ranklog._contract.records import Blob, Console, Files
from ranklog_sidecar.model.reduce import Column
from ranklog_sidecar.read import versions
from ranklog_sidecar.read.reader import Reader
from ranklog_sidecar.store import Store, checked_json
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP, DamageError, Entry, Journal, JournalError, Series
from tests.support.lab import only
from tests.support.wire import Bench, Stream

PAGE = 4096
INTERIOR_PAGES = 2, 5
FLIPS = int(os.environ.get("TEST_FLIPS", 120))

QUESTIONS = {
    "state": lambda journal: (journal.state(), journal.writers(), journal.series(), journal.rewinds()),
    "config": lambda journal: [journal.settings(kind) for kind in ("config", "define")],
    "rows": lambda journal: [journal.rows(series, FIRST_STEP, LAST_STEP) for series in (1, 2, 3)],
    "one row": lambda journal: [journal.row(2, step) for step in range(0, 150, 7)],
    "last rows": lambda journal: [journal.last_row_step(series, 120) for series in (1, 2, 3)],
    "chart": lambda journal: (journal.chart_rows(1, 20, LAST_STEP), journal.spans(1, FIRST_STEP, LAST_STEP)),
    "summary": lambda journal: journal.tally(1, LAST_STEP, "mean"),
    "points": lambda journal: list(journal.points_after(FIRST_STEP)),
    "a rank's points": lambda journal: list(journal.points_at(range(0, 400, 9), [2])),
    "entries": lambda journal: list(journal.entries_after(0)),
    "later entries": lambda journal: [next(journal.entries_after(number)) for number in range(0, 400, 50)],
    "open cells": lambda journal: journal.open_before(math.inf, 100),
    "files": lambda journal: (journal.files_named("net"), journal.files_after(0), journal.waiting()),
    "notes": lambda journal: (
        journal.observations_after(40, 100),
        journal.observations_before(100, 100, 100, rank=1, host="host"),
    ),
    "alerts": lambda journal: journal.alerts_after(0),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A live, resumed run with something in nearly every table, and b-trees of more than one level."""
    bench = Bench(tmp_path_factory.mktemp("sound") / "journal.db")
    (bench.path.parent / "blobs").mkdir()
    (bench.path.parent / "blobs" / ("a" * 64)).touch()
    first = [Stream(rank, 2).config(lr=0.1).define("x", summary="mean") for rank in range(2)]
    for rank, stream in enumerate(first):
        for step in range(300):
            stream.log(step, x=step + rank / 3)
    bench.send(*(stream.end("failed") for stream in first)).send(after=100).send(after=100)
    second = [Stream(rank, 2, started=90) for rank in range(2)]
    for rank, stream in enumerate(second):
        for step in range(150):
            stream.log(step, text=f"sample {step}")
            if step % 2:
                stream.add(Console, f"step {step} of the second attempt", False)
        for step in range(290, 300 + 3 * rank):
            stream.log(step, x=step / 7, odd=math.nan)
    for letter in "ab":
        second[0].add(Files, "net", [Blob(letter * 64, 0, "net.pt")], "model")
    bench.send(*second)
    assert bench.journal.row_blocks.extents() != [] != bench.journal.point_blocks.extents()
    bench.journal.close()
    return bench.path


def answers(path):
    """Each question is asked by itself, so that one that meets the damage does not excuse the others."""
    found = {}
    with contextlib.closing(Journal(path, immutable=True)) as journal:
        for name, ask in QUESTIONS.items():
            with contextlib.suppress(DamageError), journal.transaction():
                found[name] = msgspec.msgpack.encode(ask(journal))
    return found


def places(data, kind):
    pages = range(PAGE, len(data), PAGE)
    if kind == "page headers":
        return [start + offset for start in pages for offset in range(16)]
    if kind == "interior keys":
        interior = [start for start in pages if data[start] in INTERIOR_PAGES]
        cells_at = {start: int.from_bytes(data[start + 5 : start + 7], "big") for start in interior}
        return [place for start, offset in cells_at.items() for place in range(start + offset, start + PAGE)]
    return [place for place in range(len(data)) if any(data[place : place + 4])]


@pytest.mark.parametrize("kind", ["anywhere", "page headers", "interior keys"])
def test_no_changed_byte_gives_a_wrong_answer(sound, tmp_path, kind):
    data, right, rng = sound.read_bytes(), answers(sound), random.Random(0)
    assert right.keys() == QUESTIONS.keys()
    wrong, noticed = [], 0
    for turn, place in enumerate(rng.choices(places(data, kind), k=FLIPS)):
        flipped = data[place] ^ rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
        (damaged := tmp_path / f"{turn}.db").write_bytes(data[:place] + bytes([flipped]) + data[place + 1 :])
        try:
            found = answers(damaged)
        except JournalError as error:
            found = {}
            if not isinstance(error, DamageError) and "upgrade it" not in str(error):  # the format's number was hit
                raise
        damaged.unlink()
        noticed += len(found) < len(right)
        wrong += [(place, flipped, name) for name, answer in found.items() if answer != right[name]]
    assert wrong == []
    assert noticed > FLIPS / 4


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM rows WHERE step = 70",
        "DELETE FROM entries WHERE number = (SELECT max(number) FROM entries)",
        "DELETE FROM row_labels",
        "DELETE FROM point_data",
        "DELETE FROM settings",
        "UPDATE points SET step = 9000 WHERE step = 149",
        "UPDATE rows SET value = 1.5 WHERE step = 295",
        "DELETE FROM totals",
    ],
)
def test_a_row_that_is_gone_or_changed_is_noticed_though_sqlite_finds_the_file_sound(sound, tmp_path, change):
    (damaged := tmp_path / "journal.db").write_bytes(sound.read_bytes())
    with contextlib.closing(sqlite3.connect(damaged, isolation_level=None)) as db:
        assert db.execute(change).rowcount
    found = answers(damaged)
    assert found.items() < answers(sound).items()
    with contextlib.closing(Journal(damaged)) as journal, pytest.raises(DamageError, match="is damaged"):
        journal.verify()


def test_a_writer_does_not_make_damage_look_sound(sound, tmp_path):
    (damaged := tmp_path / "journal.db").write_bytes(sound.read_bytes())
    with contextlib.closing(Journal(damaged, writable=True)) as journal:
        with journal.transaction():
            last = list(journal.entries_after(0))[-1]
        with contextlib.closing(sqlite3.connect(damaged, isolation_level=None)) as db:
            db.execute("DELETE FROM entries WHERE number = ?", (last.number,))
        with journal.transaction():
            journal.add_entries([last._replace(number=last.number + 1)], may_have_media=False)
    assert "entries" not in answers(damaged)


def test_whatever_sqlite_makes_of_a_value_it_matches_its_checksum(bench):
    numbers = st.floats() | st.integers(-(2**63), 2**63 - 1)
    times = st.floats(allow_nan=False) | st.integers(-(2**62), 2**62)

    @given(numbers | st.text() | st.booleans(), st.none() | numbers, times, st.integers(-(2**61), 2**61))
    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    def check(value, low, time, step):
        with bench.journal.transaction():
            bench.journal.save_rows([(1, Column("x", [step], [value], 1, 1, [time], [low], [low]))])
            bench.journal.add_entries([Entry(1, step, time, -0.0, {"x": 1.0})], may_have_media=True)
            stored = bench.journal.row(1, step).value
        assert stored == value or (math.isnan(value) and math.isnan(stored))

    check()
    bench.journal.verify()


def test_a_user_is_told_of_a_changed_value_and_of_changed_content(lab):
    lab.python("""
        run = ranklog.init(id="r")
        run.log({"text": "a sample"})
        with open("model.pt", "w") as file:
            file.write("weights")
        run.log_file("model.pt")
    """).wait()
    lab.wait()
    lab.cli("stop")
    run = only(Store(lab.home).visible_to())
    only(run.blobs.all()).write_text("weighty")
    with pytest.raises(RanklogError, match="does not match its hash"):
        lab.read("download", "r", "model.pt", "--to", lab.path / "got")
    with run.reading() as journal, pytest.raises(DamageError, match="does not match its hash"):
        versions.content_path(run, versions.of_files(journal, Reader(journal).roster)[0].sha256)
    run.journal.write_bytes(run.journal.read_bytes().replace(b"a sample", b"a simple"))
    failed = lab.cli("history", "r", code=1)
    assert (failed.stdout, "does not match its checksum" in " ".join(failed.stderr.split())) == ("", True)


def test_no_changed_byte_of_checked_json_gives_another_value():
    series = Series(id=12, key="loss")
    data = checked_json.encode(series)
    assert checked_json.decode(data, Series) == msgspec.json.decode(data, type=Series) == series
    for place in range(len(data)):
        with contextlib.suppress(msgspec.DecodeError):
            assert checked_json.decode(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :], Series) == series

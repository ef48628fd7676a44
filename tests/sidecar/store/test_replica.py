"""The published copy of a large journal gets only the pages that have changed."""

import contextlib
import os
import random
import sqlite3

import pytest

from ranklog_sidecar.read.reader import Reader
from ranklog_sidecar.store import Copy
from ranklog_sidecar.store.journal import Journal
from ranklog_sidecar.store.replica import LARGE, Replica
from tests.support.wire import Bench, Stream


class Published:
    def __init__(self, path):
        (path / "shared").mkdir()
        self.bench, self.rank, self.copy = Bench(path / "journal.db"), Stream(0, 1), Copy(path / "shared")
        self.replica = Replica(self.bench.path, self.copy.journal)
        self.step, self.draw = 0, random.Random(1)
        while self.bench.path.stat().st_size < 2 * LARGE:
            self.log(5000)

    def log(self, steps):
        for self.step in range(self.step + 1, self.step + 1 + steps):  # noqa: B020
            self.rank.log(self.step, **{f"key{n}": self.draw.random() for n in range(8)})
        self.bench.send(self.rank)

    def update(self, steps=50):
        """Return how many bytes that wrote."""
        self.log(steps)
        before = written()
        self.replica.update(self.bench.journal.changes)
        return written() - before

    def assert_current(self):
        with contextlib.closing(self.copy.open()) as journal:
            journal.verify()
        assert content(self.copy.journal, "immutable=1") == content(self.bench.path, "mode=ro")


def written():
    with open("/proc/thread-self/io") as counts:
        return int(counts.read().split()[3])


def content(path, options):
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)) as db:
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in names}


@pytest.fixture
def published(tmp_path):
    return Published(tmp_path)


def test_each_copy_equals_the_journal_through_sealing_restarts_of_the_log_and_the_end(published):
    for steps in (50, 50, 3, 0, 9000, 1, 300, 7, 7, 7):
        published.update(steps)
        published.assert_current()
    published.bench.send(published.rank.end()).send(after=100).send(after=100)
    published.replica.update(published.bench.journal.changes)
    published.replica.drop_spare()
    published.assert_current()
    assert (published.copy.state().settled, os.listdir(published.copy.path)) == (True, ["journal.db"])


def test_after_two_whole_copies_only_the_changes_are_written(published):
    first, second, *later = (published.update() for _ in range(6))
    assert min(first, second) > 2 * LARGE
    assert max(later) < LARGE / 2


def test_a_reader_keeps_its_view_however_many_copies_come(published):
    for _ in range(3):
        published.update()
    last = published.step
    with published.copy.reading() as journal:
        for _ in range(4):
            published.update(700)
        assert list(published.copy.path.glob(".held-*"))  # or another NFS client would lose its file
        assert [row.step for row in Reader(journal).history("key3")] == list(range(1, last + 1))
    published.assert_current()


def test_a_new_writer_beside_the_log_of_a_killed_one_gives_whole_copies(published):
    for _ in range(3):
        published.update()
    bench = published.bench
    with contextlib.closing(bench.journal):  # it keeps the log from being removed
        published.log(20)
        bench.journal = Journal(bench.path, writable=True)
        bench.restart()
        for _ in range(4):
            published.update()
            published.assert_current()


def test_a_copy_that_was_removed_is_made_again(published):
    for _ in range(3):
        published.update()
    for name in ("journal.db", ".spare.db"):
        (published.copy.path / name).unlink()
        for _ in range(3):
            published.update()
            published.assert_current()

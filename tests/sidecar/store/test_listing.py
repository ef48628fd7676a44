"""The list of runs, which is kept in a file that must never be out of date."""

import contextlib
import os

import pytest

from ranklog._base import Home
from ranklog._contract.protocol import RunSpec
from ranklog_sidecar.serve.web.values import KnownValues
from ranklog_sidecar.store import LOCAL, RunDir, Store, retention
from ranklog_sidecar.store.journal import Journal, RunState
from tests.support.lab import eventually, only, under


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKLOG_SHARED", "none")
    home = Home(tmp_path).prepare()
    for id in "ab":
        (run := Store(home).place(LOCAL.name, id)).make(id)
        Journal.create(run.journal, RunState(id, RunSpec(id, id, "p"), 1.0, "finished", settled=True))
        os.utime(run.journal, (1, 1))
    assert states(home) == {"a": "finished", "b": "finished"}
    return home


def states(home):
    return {each.run.id: each.run.state for each in Store(home).listing().values()}


def test_a_journal_that_has_not_changed_is_not_opened(home, monkeypatch):
    monkeypatch.delattr(RunDir, "open")
    assert states(home) == {"a": "finished", "b": "finished"}
    assert Store(home).find(LOCAL, "_local/b").id == "b"


def test_a_change_shows_while_its_writer_has_the_journal_open_and_after(home):
    with contextlib.closing(Journal(Store(home).place(LOCAL.name, "a").journal, writable=True)) as journal:
        for name in ("running", "failed"):
            with journal.transaction():
                state = journal.state()
                state.state = name
                journal.save_state(state)
            assert states(home)["a"] == name
    assert states(home)["a"] == "failed"


def test_damage_and_removal_show_and_a_damaged_list_is_made_anew(home):
    Store(home).place(LOCAL.name, "a").journal.write_bytes(b"no database" * 100)
    assert states(home) == {"a": "damaged", "b": "finished"}
    Store(home).place(LOCAL.name, "a").journal.unlink()
    (home.control / "runs.cache").write_bytes(b"\x81garbage")
    assert states(home) == {"b": "finished"}


def test_a_list_with_a_changed_value_is_made_anew(home):
    cache = home.control / "runs.cache"
    assert b"finished" in cache.read_bytes()
    cache.write_bytes(cache.read_bytes().replace(b"finished", b"vanished"))
    assert states(home) == {"a": "finished", "b": "finished"}


def test_a_finished_runs_card_spares_its_journal_until_that_changes(lab, monkeypatch):
    monkeypatch.setenv("RANKLOG_SHARED", "none")
    lab.serve()

    def listed():
        store = Store(lab.home)
        runs = store.listing()
        (lab.home.control / "runs.cache").unlink()
        values, _ = KnownValues(store, lab.path / f"values{len(lab.jobs)}").of(runs)
        return only(runs).run.step, only(values)

    for step in (1, 2):
        lab.python(f"ranklog.init(id='r', backends=[], config={{'lr': 0.1}}).log({{'x': {step}}}, step={step})").wait()
        eventually(lambda: under(lab.home.runs, "card.cache"))
        with monkeypatch.context() as patched:
            patched.delattr(RunDir, "open")
            assert listed() == (step, {"config.lr": 0.1, "summary.x": step})
    only(Store(lab.home).own()).journal.write_bytes(b"no database" * 100)
    assert states(lab.home) == {"r": "damaged"}


def test_a_run_that_is_deleted_while_the_list_is_made_is_left_out(home, monkeypatch):
    doomed = Store(home).place(LOCAL.name, "c")
    doomed.make("c")
    Journal.create(doomed.journal, RunState("c", RunSpec("c", "c", "p"), 1.0))
    open_journal = RunDir.open

    def delete_and_open(run):
        retention.remove(doomed)
        return open_journal(run)

    monkeypatch.setattr(RunDir, "open", delete_and_open)
    assert states(home) == {"a": "finished", "b": "finished"}

"""What journal format 2 added must open whole in every later version. Never regenerate these fixtures."""

import contextlib
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

from ranklog._contract.queries import ReadColumn, ShowCurve
from ranklog_sidecar.model.jsonable import plain
from ranklog_sidecar.read import reader
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store import LOCAL, Store
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP
from tests.support.lab import only

SNAPSHOT = Path(__file__).parents[1] / "fixtures/format2/run.ranklog"


def test_a_snapshot_keeps_its_alerts_stacks_timers_bands_and_outline(lab, comet):
    lab.cli("sync", SNAPSHOT)
    shown = lab.show("run")
    assert [(alert["kind"], alert["rank"], alert["step"], alert["active"]) for alert in shown["alerts"]] == [
        ("straggler", 1, 299, True),
        ("non_finite", 1, 299, True),
        ("stalled", 0, 299, True),
    ]
    assert shown["stacks"][1] == {"ranks": [1], "place": "in `f1`, train.py:7", "frames": [["train.py", 7, "f1"]]}
    assert shown["ranks"][1]["timers"] == {"data": 0.25}
    assert only(comet.experiments).tags == {"straggler", "non_finite", "stalled"}
    with only(Store(lab.home).visible_to()).reading() as journal:
        assert curve(journal, ShowCurve("run", "x", window=(5, 5))).rows == [(5, 6, 5, 7)]
        assert journal.spans(1, FIRST_STEP, LAST_STEP) == [(255, [(0, 1, 0, 2), (255, 256, 255, 257)])]


def test_a_journal_and_a_spool_open_whole_and_a_job_with_no_steps_goes_on_after_them(lab):
    shutil.copytree(SNAPSHOT.parent / "home", lab.home.path)
    for id, state in (("stored", "finished"), ("spooled", "crashed")):
        shown = lab.show(id)
        assert (shown["state"], shown["config"], shown["dropped"]) == (state, {"lr": 0.1}, {})
        assert [step for step, _ in lab.series(id, "note")] == [0, 1, 2]
        lab.python("ranklog.init('project', id=sys.argv[1]).log({'x': 3.0})", id).wait()
        assert lab.series(id, "x") == [(step, step) for step in range(4)]


@pytest.mark.parametrize("fixture", ["format1", "format2"])
def test_an_old_run_is_listed_and_read_as_columns_and_is_left_as_it_was(lab, fixture):
    shutil.copytree(SNAPSHOT.parents[1] / fixture / "home/runs", lab.home.path / "runs")
    run = only(Store(lab.home).visible_to())
    before = run.journal.read_bytes()
    page = reader.answer(Store(lab.home), LOCAL, ReadColumn("stored", "x"))
    columns = memoryview(page.steps).cast("q"), memoryview(page.values).cast("d")
    assert [tuple(plain(pair)) for pair in zip(*columns, strict=True)] == lab.series("stored", "x") != []
    assert only(lab.runs())["step"] == columns[0][-1]
    assert run.journal.read_bytes() == before


@pytest.mark.parametrize("fixture", ["format1", "format2"])
def test_an_upgrade_that_is_killed_before_its_commit_loses_nothing(lab, fixture):
    shutil.copytree(SNAPSHOT.parents[1] / fixture / "home/runs", lab.home.path / "runs")
    journal, before = only(Store(lab.home).visible_to()).journal, lab.history("stored")
    source = """
        import pathlib
        from ranklog_sidecar.store.journal import Journal, schema
        def dying(statements):
            yield from statements
            os.kill(os.getpid(), signal.SIGKILL)
        schema.UPGRADES[schema.FORMAT - 1] = dying(schema.UPGRADES[schema.FORMAT - 1])
        Journal(pathlib.Path(sys.argv[1]), writable=True)
    """
    lab.python(source, journal).wait(-signal.SIGKILL)
    assert lab.history("stored") == before != []
    with contextlib.closing(sqlite3.connect(journal)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (int(fixture[-1]),)
    lab.python("ranklog.init('project', id='stored', backends=[]).log({'new': 1.0}, step=10**6)").wait()
    assert lab.history("stored")[:-1] == before

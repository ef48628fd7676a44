"""What formats 3 and 4 stored must open whole in every later version. Never regenerate these fixtures."""

import contextlib
import shutil
from pathlib import Path

import pytest

from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import Accounts
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP, DamageError, Journal, JournalError
from tests.support.lab import only

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS = pytest.mark.parametrize("fixture", ["format3", "format4"])
RESUMED = [(step, step + 1) for step in range(400)] + [(step, step + 401) for step in range(400, 600)]


def assert_whole(lab, run):
    shown = lab.show(run)
    assert (shown["name"], shown["state"], shown["attempts"], shown["tags"]) == ("native", "finished", 2, ["tag"])
    assert (shown["config"], shown["dropped"]) == ({"lr": 0.1, "net": {"depth": 3}}, {})
    assert only(shown["summary"].pop("page"))["kind"] == "html"
    numbers = {"x": 1000, "n": 2, "epoch": 5, "val": {"min": 0.99, "max": 5.99}, "best": 0.5, "odd": "NaN"}
    assert shown["summary"] == numbers | {"note": "epoch 5"}
    assert [(file["version"], file["step"], file["aliases"]) for file in shown["files"]] == [
        (0, 499, ["best"]),
        (1, 599, []),
    ]
    assert [(alert["kind"], alert["rank"], alert["step"]) for alert in shown["alerts"]] == [
        ("non_finite", 1, 499),
        ("non_finite", 1, 599),
    ]
    assert lab.series(run, "x") == RESUMED
    assert lab.series(run, "x", "--rank", 1, "--attempt", 1) == [(step, step + 2) for step in range(500)]
    assert lab.read("logs", run).count("trained to") == 4


def contents(journal):
    with journal.transaction():
        series = journal.series().values()
        return repr(
            [
                journal.state(),
                journal.writers(),
                [journal.settings(kind) for kind in ("config", "summary", "define", "job", "offset")],
                [journal.rows(each.id, FIRST_STEP, LAST_STEP) for each in series],
                [journal.spans(each.id, FIRST_STEP, LAST_STEP) for each in series],
                list(journal.points_after(FIRST_STEP)),
                list(journal.entries_after(0)),
                journal.rewinds(),
                journal.alerts_after(0),
                journal.files_after(0),
                journal.observations_after(0, -1),
            ]
        )


@FORMATS
def test_a_home_opens_whole_and_its_runs_can_be_resumed(lab, fixture):
    shutil.copytree(FIXTURES / fixture / "home", lab.home.path)
    assert_whole(lab, "stored")
    assert lab.show("stored")["backends"]["comet"]["state"] == "delivered"
    assert lab.series("intercepted", "loss") == [(step, step + 1) for step in range(300)]
    assert lab.show("intercepted")["summary"] == {"loss": 300, "best": 7}
    assert lab.series("spooled", "x") == [(0, 0), (1, 1), (2, 2)]
    for run, name, content in (("stored", "model", "weights 600"), ("spooled", "last.pt", "spooled weights")):
        lab.read("download", run, name, "--to", lab.work / run)
        assert (lab.work / run / "last.pt").read_text() == content
    assert Store(lab.home).shares.all() == {"ana": ["project"]}
    assert list(Accounts(lab.home).all()) == ["ana"]

    lab.python("ranklog.init('project', id='stored', backends=[]).log({'x': 7}, step=550)").wait()
    assert lab.series("stored", "x") == [*RESUMED[:550], (550, 7)]


@FORMATS
def test_a_snapshot_is_read_where_it_lies_and_synced(lab, comet, fixture):
    assert_whole(lab, shutil.copy(FIXTURES / fixture / "run.ranklog", lab.work))
    lab.cli("sync", FIXTURES / fixture / "run.ranklog")
    assert_whole(lab, "stored")
    assert sorted(dict(only(comet.experiments).series("x")).items()) == RESUMED


@pytest.mark.parametrize(
    "stored",
    sorted([*FIXTURES.glob("format[123]/home/runs/*/*/journal.db"), *FIXTURES.glob("format[123]/run.ranklog")]),
    ids=lambda path: str(path.relative_to(FIXTURES)),
)
def test_an_upgrade_keeps_every_value_and_gives_it_a_checksum(tmp_path, stored):
    path = Path(shutil.copy(stored, tmp_path / "journal.db"))
    with contextlib.closing(Journal(path)) as old:
        before, project = contents(old), old.state().spec.project
    Journal(path, writable=True).close()
    with contextlib.closing(Journal(path)) as new:
        new.verify()
        assert contents(new) == before
    path.write_bytes(path.read_bytes().replace(project.encode(), project.upper().encode()))
    with contextlib.closing(Journal(path)) as new, pytest.raises(DamageError, match="checksum"):
        contents(new)


def test_a_reader_is_told_to_try_again_when_a_writer_upgrades_its_journal(tmp_path):
    path = Path(shutil.copy(only(FIXTURES.glob("format3/home/runs/*/stored-*/journal.db")), tmp_path))
    with contextlib.closing(Journal(path)) as reader:
        Journal(path, writable=True).close()
        with pytest.raises(JournalError, match="try again") as raised:
            contents(reader)
    assert raised.value.may_pass


def test_an_intercepted_wandb_run_in_a_checkpoint_goes_on_logging(lab):
    source = """
        import pickle, wandb
        saved = pickle.load(open(sys.argv[1], "rb"))
        run = saved["run"]
        report([run.id, saved["id"], run.step, run.config["lr"], isinstance(run, wandb.sdk.wandb_run.Run)])
        run.log({"x": 3})
    """
    job = lab.intercepted(source, FIXTURES / "format3/wandb_run.pickle").wait()
    assert (job.reports, lab.series("pickled", "x")) == ([["pickled", "pickled", 3, 0.1, True]], [(3, 3)])

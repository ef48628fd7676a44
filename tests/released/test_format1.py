"""What format 1 stored must open whole in every later version. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import pytest

from ranklog._contract.queries import ShowCurve
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store.accounts import Accounts
from ranklog_sidecar.store.runs import RunDir
from tests.support.lab import only

FIXTURES = Path(__file__).parents[1] / "fixtures/format1"


@pytest.fixture
def stored(lab):
    shutil.copytree(FIXTURES / "home", lab.home.path)
    return lab


def assert_whole(lab, id):
    shown = lab.show(id)
    assert (shown["name"], shown["state"], shown["world_size"], shown["attempts"]) == (f"name-{id}", "failed", 2, 2)
    assert shown["failure"] == {
        "rank": 1,
        "host": "host",
        "step": 2,
        "message": "ValueError: bad batch",
        "exit_code": 3,
    }
    assert (shown["tags"], shown["config"]) == (["tag"], {"lr": 0.1, "net": {"depth": 3}})
    assert shown["summary"].pop("sample")[0]["text"] == "hello"
    assert (shown["files"][0]["name"], shown["environment"]) == ("model.pt", {"host": "host"})
    assert only(lab.home.runs.glob(f"*/{id}-*/blobs/*")).read_bytes() == b"weights"
    assert shown["summary"] == {"best": 0.5, "n": 4, "note": "text", "x": "NaN"}
    rows = [(row["step"], row["value"], row["n"], row["attempt"]) for row in lab.history(id, "--key", "x")]
    assert rows == [(0, 9, 2, 1), (1, 3, 2, 2), (2, "NaN", 2, 2)]
    assert lab.series(id, "x", "--rank", 1) == [(0, 9), (1, 4), (2, "NaN")]


def test_a_journal_opens_stays_delivered_and_can_be_resumed(stored):
    assert_whole(stored, "stored")
    assert stored.show("stored")["backends"]["comet"]["state"] == "delivered"
    stored.python("ranklog.init('project', id='stored').log({'x': 7}, step=2)").wait()
    assert stored.series("stored", "x") == [(0, 9), (1, 3), (2, 7)]


def test_a_spool_is_delivered(stored):
    shown = stored.show("spooled")
    assert (shown["state"], shown["config"], shown["dropped"]) == ("finished", {"lr": 0.1}, {"unloggable": 2})
    assert (stored.series("spooled", "x"), shown["summary"]) == ([(0, 1.5), (1, 2.5)], {"x": 1.5, "best": 1})


def test_a_snapshot_is_synced(lab, comet):
    lab.cli("sync", FIXTURES / "run.ranklog")
    assert_whole(lab, "exported")
    assert only(comet.experiments).series("x") == [(0, 9), (1, 9), (1, 3), (2, "NaN")]
    assert only(comet.experiments).series("n/rank1") == [(1, 2)]


def test_accounts_keep_their_tokens(stored):
    assert Accounts(stored.home).authenticate(b"rl_fixture").name == "ana"


def test_a_handle_in_a_checkpoint_still_logs(lab):
    source = "import pickle\nrun = pickle.load(open(sys.argv[1], 'rb'))\nrun.log({'x': run.config.lr})"
    lab.python(source, FIXTURES / "handle.pickle").wait()
    assert lab.series("pickled", "x") == [(0, 0.1)]


def test_a_journal_of_a_later_format_is_refused_and_left_alone(stored):
    journal = only(stored.home.runs.glob("*/stored-*/journal.db"))
    later = journal.read_bytes()[:63] + b"\x63" + journal.read_bytes()[64:]
    journal.write_bytes(later)
    assert "has format 99" in stored.cli("show", "stored", code=1).stderr
    assert journal.read_bytes() == later


def test_a_journal_is_read_as_it_is_and_upgraded_by_its_next_writer(stored):
    journal = only(stored.home.runs.glob("*/stored-*/journal.db"))
    before = journal.read_bytes()

    def marks():
        with RunDir(journal.parent).reading() as opened:
            return curve(opened, ShowCurve("run", "x")).rows

    assert marks() == [(0, 9, None, None), (1, 3, None, None), (2, None, None, None)]
    assert journal.read_bytes() == before
    for job in stored.ranks("ranklog.init('project').log({'x': 2.0 * ranklog.run.rank}, step=3)", 2, "stored"):
        job.wait()
    assert marks()[2:] == [(2, None, None, None), (3, 1, 0, 2)]

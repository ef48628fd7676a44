"""The daemon's side of the table of runs."""

import math

import pytest

from ranklog._base import Home, RefusedError
from ranklog._contract.views import RunInfo
from ranklog_sidecar.serve.web import values
from ranklog_sidecar.serve.web.table import ListedRun, TableQuery, offered, table
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.listing import Listed
from tests.support.lab import only
from tests.support.wire import Bench, Stream


def run(name, active, state="finished", cause=None, **given):
    info = RunInfo(name, name, "p", state, 1, 1, "ana", 1.0, step=7, duration=90.0, cause=cause)
    found = {"config.batch": 32, "config.out": f"/runs/{name}"} | {
        key.replace("_", ".", 1): v for key, v in given.items()
    }
    return ListedRun(Listed(info, "", active, active), found)


RUNS = [
    run("run10", 86_400, config_lr=0.1, config_seed=2**63 - 25, summary_acc=0.123456789),
    run("run9", 30, config_lr=0.01, config_seed=1, summary_acc=math.nan),
    run("run2", 20, "failed", "ValueError: bad shard", config_lr=0.1, config_seed=1, summary_acc=0.9),
    run("live", 10, "running", config_lr=0.01, config_seed=1),
]


def names(**query):
    return [row.name for group in table(RUNS, TableQuery(**query)).groups for row in group.rows]


def test_the_columns_in_which_runs_differ_come_first_and_no_digit_is_lost():
    found = table(RUNS, TableQuery(offset=60))
    differing = ["config.lr", "config.seed", "config.out", "summary.acc"]
    assert found.columns == [*differing, "step", "duration", "active", "owner", "project", "cause"]
    shown = ["0.1", "9223372036854775783", "/runs/run10", "0.12346", "7", "90 s", "1970-01-02 01:00", "ana", "p", ""]
    cells = found.groups[0].rows[1].cells
    assert ([text for text, _ in cells], cells[3][1]) == (shown, "0.123456789")
    assert offered(RUNS, TableQuery(search="CONFIG.")) == [
        *((name, True) for name in differing[:3]),
        ("config.batch", False),
    ]


def test_live_runs_and_the_latest_activity_come_first_and_runs_with_no_value_last():
    assert names() == ["live", "run10", "run9", "run2"]
    assert names(sort="name") == ["live", "run2", "run9", "run10"]
    assert (names(sort="summary.acc")[:2], names(sort="-summary.acc")[:2]) == (["run10", "run2"], ["run2", "run10"])


def test_the_search_covers_what_is_shown_and_filters_take_any_key():
    assert [names(search=text) for text in ("BAD shard", "0.12346", "01-02", "failed 0.1")] == [
        ["run2"],
        ["run10"],
        ["run10"],
        ["run2"],
    ]
    assert (names(search="32"), len(names(search="32", columns=["config.batch"]))) == ([], 4)
    assert (names(where=["lr==0.1", "acc > 0.5"]), names(menus=("running", "", ""))) == (["run2"], ["live"])


def test_groups_follow_their_best_run_and_a_page_says_how_many_runs_are_left():
    found = table(RUNS, TableQuery(group="config.lr", sort="-summary.acc"))
    assert [(group.value, group.count) for group in found.groups] == [("0.1", 2), ("0.01", 2)]
    assert (table(RUNS, TableQuery(most=3)).more, table(RUNS, TableQuery(group="config.lr", most=1)).more) == (1, 2)


def test_values_are_read_in_turns_kept_in_a_file_and_read_again_after_a_change(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKLOG_SHARED", "none")
    store, cache = Store(Home(tmp_path).prepare()), tmp_path / "table.cache"
    (directory := store.place("ana", "run")).make("run")
    bench, rank = Bench(directory.journal), Stream(0, 1).config(net={"depth": [1, 2]}).log(0, acc=0.5)

    def read():
        found, unread = values.KnownValues(store, cache).of(store.listing())
        return list(found.values()), unread

    bench.send(rank.end()).send(after=10)
    with monkeypatch.context() as patch:
        patch.setattr(values, "_READING_TIME", 0)
        assert read() == ([], 1)
    assert read() == ([{"config.net.depth": "[1, 2]", "summary.acc": 0.5}], 0)
    with monkeypatch.context() as patch:
        patch.setattr(values, "_READING_TIME", 0)
        assert read()[0][0]["summary.acc"] == 0.5
    bench.send(Stream(0, 1, started=99.0).log(1, acc=0.7).end(time=100.0)).journal.close()
    assert read()[0][0]["summary.acc"] == 0.7


def ordered(runs, **query):
    return [row.name for group in table(runs, TableQuery(**query)).groups for row in group.rows]


def test_a_run_that_keeps_a_keys_maximum_is_sorted_and_filtered_by_it():
    runs = [run("last", 1, summary_acc=0.5), run("best", 2, **{"summary_acc.max": 0.9}), run("none", 3)]
    assert [ordered(runs, sort=key) for key in ("-acc", "-summary.acc")] == [["best", "last", "none"]] * 2
    assert ordered(runs, where=["acc>0.6"]) == ordered(runs, where=["acc.max>0.6"]) == ["best"]


@pytest.mark.parametrize("query", [{"where": ["lr<0.1"]}, {"sort": "-lr"}, {"group": "lr"}])
def test_a_name_with_two_values_is_not_guessed(query):
    constant = run("constant", 1, config_lr=0.01, summary_lr=0.01)
    decayed = run("decayed", 2, config_lr=0.5, summary_lr=0.0)
    assert ordered([constant], **query) == ["constant"]
    with pytest.raises(RefusedError, match=r"'lr' could be config\.lr or summary\.lr"):
        ordered([constant, decayed], **query)
    assert ordered([constant, decayed], where=["config.lr<0.1"]) == ["constant"]


def test_a_key_with_several_summaries_shows_them_all_and_is_not_sorted_by_a_guess():
    runs = [run("both", 1, **{"summary_acc.min": 0.1, "summary_acc.max": 0.9})]
    shown = table(runs, TableQuery(columns=["summary.acc"])).groups[0].rows[0].cells[0][0]
    assert shown == "summary.acc.min: 0.1, summary.acc.max: 0.9"
    with pytest.raises(RefusedError, match=r"summary\.acc\.min or summary\.acc\.max"):
        ordered(runs, sort="-acc")


def test_a_key_is_found_however_many_others_the_run_has(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKLOG_SHARED", "none")
    store = Store(Home(tmp_path).prepare())
    (directory := store.place("ana", "run")).make("run")
    rank = Stream(0, 1).log(0, val=0.5, **{f"grad/{layer}": 1.0 for layer in range(1200)})
    Bench(directory.journal).send(rank.end()).send(after=10).journal.close()
    known = values.KnownValues(store, tmp_path / "table.cache")
    assert "summary.val" not in only(known.of(store.listing())[0])
    assert only(known.of(store.listing(), TableQuery(where=["val>0"]).keys)[0])["summary.val"] == 0.5
    monkeypatch.setattr(values, "_READING_TIME", 0)
    assert known.of(store.listing(), ["val", "summary.grad/0"])[1] == 0

"""`ranklog.runs()`, in a process that has no run open."""

import math

import pytest

import ranklog
from ranklog._contract.protocol import Edit, Remove
from ranklog._contract.queries import FindFiles, ReadColumn
from ranklog._link.link import Link
from ranklog_sidecar.store.accounts import Accounts
from tests.support.lab import only

SWEEP = """
    for lr in (1, 2, 3):
        config = {"lr": lr, "model": {"depth": lr // 2}}
        run = ranklog.init("digits", name=f"lr{lr}", group="sweep", tags=["odd"] * (lr % 2), config=config, backends=[])
        run.log({"val/acc": 1 - abs(lr - 2) / 4}, step=lr)
        for version in range(2):
            open("model.pt", "w").write(f"{lr} {version}" * 10**6)
            run.log_artifact("model.pt", "model", "model", aliases=["first"] * (version == 0))
    1 / 0
"""


@pytest.fixture(params=["ipc", "http"])
def place(request, lab):
    lab.env |= (variables := lab.listen(request.param))
    return {"address": variables["RANKLOG_ADDRESS"], "token": variables["RANKLOG_TOKEN"]}


def test_a_sweep_is_filtered_compared_and_its_winner_downloaded(lab, place):
    lab.python(SWEEP).wait(1)
    lab.python("ranklog.init('other', name='apart', backends=[])").wait()

    def names(*args, **filters):
        return [run.name for run in ranklog.runs(*args, **filters, **place)]

    assert names() == ["lr1", "lr2", "lr3", "apart"]
    assert names("digits") == names(group="sweep") == ["lr1", "lr2", "lr3"]
    assert (names(state="failed"), names(tag="odd")) == (["lr3"], ["lr1", "lr3"])
    assert names(config={"model.depth": 1}) == names(config={"model": {"depth": 1}}) == ["lr2", "lr3"]
    runs = ranklog.runs("digits", **place)
    table = runs.to_pandas()[["name", "state", "step", "config.lr", "config.model.depth", "summary.val/acc"]]
    assert table.to_numpy().tolist() == [
        ["lr1", "finished", 1, 1, 0, 0.75],
        ["lr2", "finished", 2, 2, 1, 1],
        ["lr3", "failed", 3, 3, 1, 0.75],
    ]
    assert "ZeroDivisionError" in runs[2].cause
    best = max(runs, key=lambda run: run.summary["val/acc"])
    assert best.download("model", to=lab.path / "ckpt") == lab.path / "ckpt/model.pt"
    assert (lab.path / "ckpt/model.pt").read_text() == "2 1" * 10**6
    assert {best.download("model", lab.path, version=each).read_text()[:3] for each in (0, "v0", "first")} == {"2 0"}
    for call, message in {
        lambda: best.download("modle"): "no file 'modle'; it has 'model'",
        lambda: best.download("model", version=5): "no version 5",
        lambda: best.history(["acc"]): "no key 'acc'; its keys are 'val/acc'",
        lambda: names(state="done"): "choose from running",
    }.items():
        with pytest.raises(ranklog.RanklogError, match=message):
            call()


def test_a_history_has_a_column_for_each_key_and_keeps_gaps_text_and_large_integers(lab, place):
    source = """
        run = ranklog.init(backends=[])
        run.define_metric("tokens", reduce="max")
        for step in range(3000):
            run.log({"loss": step / 7 + run.rank, "tokens": step}, step=step)
        run.log({"note": "hi", "huge": 2**60 + 1, "step": 0.5} if run.rank == 0 else {}, step=5000)
    """
    for job in lab.ranks(source, 2):
        job.wait()
    run = only(ranklog.runs(**place))
    table = run.history(["loss", "tokens"]).to_pandas()
    assert [str(kind) for kind in table.dtypes] == ["int64", "float64", "int64"]
    assert list(zip(table["step"], table["loss"], strict=True)) == lab.series("job", "loss")
    own = run.history("loss", per_rank=True).to_pandas()
    assert own.to_numpy().tolist() == [[step, rank, step / 7 + rank] for rank in (0, 1) for step in range(3000)]
    whole = run.history().to_pandas()
    last = whole.iloc[-1]
    assert (len(whole), last["step"], last["note"], last["logged/step"]) == (3001, 5000, "hi", 0.5)
    assert (math.isnan(last["loss"]), int(last["huge"])) == (True, lab.series("job", "huge")[0][1])
    arrow = run.history(["tokens", "note"]).to_arrow().to_pylist()
    assert arrow[-2:] == [{"step": 2999, "tokens": 2999, "note": None}, {"step": 5000, "tokens": None, "note": "hi"}]


def test_another_account_sees_nothing_and_can_change_nothing(lab):
    ana = lab.listen("tcp")
    lab.python("run = ranklog.init(id='r', backends=[]); run.log({'x': 1}); run.log_file(__file__)", **ana).wait()
    ben = ana | {"RANKLOG_TOKEN": Accounts(lab.home).add("ben")}
    assert ranklog.runs(address=ben["RANKLOG_ADDRESS"], token=ben["RANKLOG_TOKEN"]) == []
    for command, *rest in (["logs"], ["download", "script0.py"], ["edit", "--name", "mine"], ["rm", "--yes"]):
        assert "no run" in lab.cli(command, "ana/r", *rest, code=1, **ben).stderr
    link = Link.find(*ben.values())
    for request in (Remove("ana/r"), Edit("ana/r", "mine"), ReadColumn("ana/r", "x"), FindFiles("ana/r", "script0.py")):
        with pytest.raises(ranklog.RanklogError, match="no run"):
            link.ask(request, object)
    assert only(lab.runs(**ana))["name"] != "mine"


def test_with_no_daemon_an_ended_runs_summary_is_read(lab):
    lab.python("run = ranklog.init(id='r', backends=[]); run.log({'x': 1}); run.summary['best'] = 2").wait()
    lab.cli("stop")
    job = lab.python("report([ranklog.runs()[0].summary, dict(ranklog.attach('r').summary)])").wait()
    assert job.reports == [[{"x": 1, "best": 2}] * 2]

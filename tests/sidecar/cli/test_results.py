"""Finding a sweep's winner, taking its results out, and tidying up."""

import json
import subprocess

import pytest

from ranklog import RanklogError
from tests.support.lab import RANKLOG, eventually, only

SWEEP = """
    for name, lr, acc in (("a", 0.1, 0.5), ("b", 0.01, 0.9), ("c", 1, float("nan"))):
        run = ranklog.init("digits", id=name, name=name, tags=["old"], config={"lr": lr, "seed": 1}, backends=[])
        run.log({"val/acc": acc, "note": "=hi"}, step=9)
        open("model.pt", "w").write(name)
        run.log_artifact("model.pt", "model", "model")
    raise ValueError("diverged")
"""


@pytest.fixture
def sweep(lab):
    lab.python(SWEEP).wait(1)
    lab.wait()


def test_runs_filters_sorts_and_shows_what_tells_a_sweep_apart(lab, sweep):
    def ids(*options):
        return "".join(run["id"] for run in json.loads(lab.read("runs", "--json", *options)))

    assert (ids("--sort", "-val/acc"), ids("--sort", "val/acc"), ids("--sort", "lr", "--limit", 1)) == (
        "bac",
        "abc",
        "b",
    )
    assert (ids("--where", "val/acc>0.6"), ids("--where", "lr = 1e-1"), ids("--where", "config.lr!=1")) == (
        "b",
        "a",
        "ab",
    )
    assert (ids("--state", "failed"), ids("--tag", "old"), ids("--tag", "new"), ids("--group", "x")) == (
        "c",
        "abc",
        "",
        "",
    )
    head, best, _, failed = lab.read("runs", "--project", "digits", "--sort", "-val/acc", COLUMNS=200).splitlines()
    assert head.split()[-5:] == ["duration", "step", "lr", "val/acc", "cause"]
    assert (best.split()[0], " 9 " in best, "0.01" in best, "ValueError: diverged" in failed) == ("b", True, True, True)
    for options, message in ((["--sort", "acc"], "key 'acc'"), (["--where", "lr"], "such as lr=0.1")):
        with pytest.raises(RanklogError, match=message):
            lab.read("runs", *options)


def test_diff_download_and_parquet(lab, sweep):
    from pyarrow import parquet

    assert json.loads(lab.read("diff", "a", "b", "--json")) == {"config.lr": [0.1, 0.01], "summary.val/acc": [0.5, 0.9]}
    assert lab.read("diff", "a", "b").splitlines()[1].split() == ["config.lr", "0.1", "0.01"]
    assert lab.cli("download", "b", "model", "--to", "ckpt").stdout == "ckpt/model.pt\n"
    assert (lab.work / "ckpt/model.pt").read_text() == "b"
    with (lab.work / "b.parquet").open("wb") as file:
        subprocess.run([*RANKLOG, "history", "b", "--format", "parquet"], env=lab.env, stdout=file, check=True)
    rows = parquet.read_table(lab.work / "b.parquet", columns=["key", "step", "value", "text"]).to_pylist()
    assert {tuple(row.values()) for row in rows} == {("note", 9, None, "=hi"), ("val/acc", 9, 0.9, None)}


def test_edit_changes_only_what_it_is_given(lab, sweep):
    lab.cli("edit", "a", "--name", "best ✓", "--tag", "new", "--untag", "old")
    lab.cli("edit", "best ✓", "--notes", "why")
    lab.cli("stop")
    shown = lab.show("a")
    assert [shown[field] for field in ("name", "tags", "notes", "state")] == ["best ✓", ["new"], "why", "finished"]
    assert "no tag 'old'" in lab.cli("edit", "a", "--untag", "old", code=1).stderr
    assert "--tag must be" in lab.cli("edit", "a", "--tag", "", code=1).stderr
    assert "say what to change" in lab.cli("edit", "a", code=1).stderr


def test_rm_asks_first_and_refuses_a_live_run(lab, sweep):
    def answer(text):
        asked = subprocess.run([*RANKLOG, "rm", "a"], env=lab.env, input=text, text=True, capture_output=True)
        assert "Delete a (a) of digits?" in asked.stderr
        return asked.returncode, [run["id"] for run in lab.runs()]

    assert answer("\n") == answer("") == (1, ["a", "b", "c"])
    assert answer("y\n") == (0, ["b", "c"])
    assert len(list(lab.home.path.glob("runs/*/*"))) == 2
    job = lab.python("run = ranklog.init(id='a', backends=[]); run.log({'x': 1}); wait_for('end')")
    eventually(lambda: lab.peek("a").get("summary"))
    assert "is live" in lab.cli("rm", "a", "--yes", code=1).stderr
    lab.touch("end")
    job.wait()
    assert (lab.show("a")["attempts"], lab.show("a")["summary"]) == (1, {"x": 1})


def test_logs_follows_one_rank_until_the_run_ends(lab):
    source = """
        run = ranklog.init(backends=[])
        print(f"early {run.rank}", flush=True)
        wait_for("go")
        print(f"late {run.rank}")
    """
    jobs = lab.ranks(source, 2)
    eventually(lambda: lab.peek("job"))
    follower = lab.start(*RANKLOG, "logs", "job", "--rank", 1, "--follow")
    eventually(lambda: "early 1" in follower.stdout)
    lab.touch("go")
    for job in jobs:
        job.wait()
    assert follower.wait().stdout == "early 1\nlate 1\n"
    assert only(line for line in lab.read("logs", "job").splitlines() if "late 0" in line) == "[rank 0] late 0"

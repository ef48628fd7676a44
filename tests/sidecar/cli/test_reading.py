"""What `show`, `history` and `sync` say of a run."""

import json

import pytest

from ranklog._base.errors import RanklogError
from tests.support.lab import NO_EXIT_WAIT
from tests.support.wire import Stream, send_all

RUN = """
    labels = {str(n): f"label {n}" for n in range(150)}
    run = ranklog.init(id="r", config={"model": {"id2label": labels}, "template": "long " * 900, "sizes": [1] * 90})
    for step in range(2):
        run.log({"loss": run.rank, "val/a": 1, "val/b/c": 2, "[x]*": 3, "[x]y": 4}, step=step)
        run.log({f"many/{n}": n for n in range(10)}, step=step)
    if run.rank == 0:
        run.log({"lr": 0.5})
        run.log_artifact(__file__, "net", "model", aliases=["best"], metadata={"epoch": 7})
"""


def run_ranks(lab, **env):
    for rank in lab.ranks(RUN, 2, **env):
        rank.wait()


@pytest.mark.parametrize("place", ["home", "daemon", "file"])
def test_history_takes_several_keys_and_patterns_and_names_what_exists(lab, place):
    env = lab.listen("http") if place == "daemon" else {}
    run_ranks(lab, **env)
    run = "r"
    if place == "file":
        lab.read("snapshot", "r", run := lab.work / "r.ranklog")
    if place != "home":
        env["RANKLOG_HOME"] = lab.path / "laptop"

    def cells(*keys, options=()):
        rows = lab.history(run, *(f"--key={key}" for key in keys), *options, **env)
        return [(row["step"], row["key"]) for row in rows]

    def at_both_steps(*keys):
        return [(step, key) for step in range(2) for key in keys]

    for options in ((), ("--rank", 1)):
        assert cells("val/a", "loss", "loss", options=options) == at_both_steps("loss", "val/a")
    assert cells("val/*") == at_both_steps("val/a", "val/b/c")
    assert cells("many/*") == at_both_steps(*(f"many/{n}" for n in range(10)))
    assert (cells("[x]*"), cells("[*")) == (at_both_steps("[x]*"), at_both_steps("[x]*", "[x]y"))
    with pytest.raises(RanklogError, match=r"no key 'los'; its keys are 'loss', .*'val/a'"):
        cells("lr", "los")
    with pytest.raises(RanklogError, match="no rank 2; it has ranks 0-1"):
        cells(options=("--rank", 2))
    if place == "home":
        assert lab.cli("history", run, "--key", "test/*", "--format", "csv", code=1).stdout == ""
        partly = lab.cli("history", run, "--key", "lr", "--key", "loss", "--rank", 1)
        assert (len(partly.reports), partly.stderr) == (2, "ranklog: rank 1 has logged no values of 'lr'\n")


def test_show_fits_its_width_with_the_summary_first_and_reads_a_snapshot_in_place(lab):
    lab.env |= NO_EXIT_WAIT
    run_ranks(lab, RANKLOG_BACKENDS="wandb")
    for columns, width in ((None, 120), (70, 70)):
        lines = lab.read("show", "r", COLUMNS=columns).splitlines()
        assert ("finished" in lines[0], lines[2].split()) == (True, ["summary", "value"])
        assert max(len(line) for line in lines if "ranklog sync" not in line) <= width
    lines, whole = [line.split() for line in lab.read("show", "r", COLUMNS=None).splitlines()], lab.show("r")
    size, digest = str(whole["files"][0]["size"]), whole["files"][0]["sha256"][:12]
    assert ["model.id2label.149", "label", "149"] in lines
    assert ["net", "(model)", "v0", "0", "0", size, digest, "best,", "epoch=7"] in lines
    assert whole["config"]["template"] == "long " * 900

    (folder := lab.path / "carried").mkdir()
    lab.read("snapshot", "r", file := folder / "any name")
    content, home = file.read_bytes(), lab.path / "laptop"
    carried = json.loads(lab.read("show", file, "--json", RANKLOG_HOME=home))
    assert (carried.pop("backends")["wandb"]["state"], carried.pop("snapshot")) == ("unknown", True)
    assert carried == {key: whole[key] for key in carried}
    assert lab.history(file, RANKLOG_HOME=home) == lab.history("r")
    assert (file.read_bytes() == content, list(folder.iterdir()), home.exists()) == (True, [file], False)
    file.write_text("not a snapshot")
    with pytest.raises(RanklogError, match="any name"):
        lab.read("show", file)
    lab.touch("r")
    assert "finished" in lab.cli("show", "r").stdout


def test_show_and_csv_say_that_ranks_are_still_to_come(lab):
    env = lab.listen("http", RANKLOG_GRACE=3000, RANKLOG_SILENT_AFTER=3000)
    send_all(env, Stream(0, 2).log(0, x=1.0), Stream(1, 2))
    assert "x (ranks to come)" in lab.read("show", "run")
    assert "still to come in 1 of" in lab.cli("history", "run", "--format", "csv").stderr


def test_sync_says_when_a_run_has_nowhere_to_go_or_a_switch_keeps_it_here(lab):
    lab.python("ranklog.init(id='r').log({'x': 1})").wait()
    (lab.work / "r").mkdir()
    named, everything = lab.cli("sync", "r", code=1).stderr, lab.cli("sync").stderr
    assert ("r has no backend" in named, "1 run has no backend" in everything) == (True, True)
    assert "everything is delivered" not in named + everything
    assert "WANDB_MODE keeps" in lab.cli("sync", "r", "--to", "wandb", WANDB_MODE="disabled", code=1).stderr
    assert "WANDB_MODE keeps" in lab.cli("sync", "r", "--to", "wandb", WANDB_MODE="offline").stderr
    assert "only offline" in lab.cli("sync", "r").stderr

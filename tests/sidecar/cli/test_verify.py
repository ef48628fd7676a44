"""`ranklog verify` reads a run back with W&B's own client."""

import json

import pytest

from tests.standins.wandb_server import HISTORY
from tests.support.lab import NO_EXIT_WAIT, WANDB_KEY, eventually, under

EVERYTHING = """
    import numpy as np
    run = ranklog.init(id="r", project="my project")
    run.define_metric("val/*", step_metric="epoch")
    for step in range(5):
        run.log({"x": step + 0.1, "global_step": 7, "note": "text", "odd": float("nan"), "epoch": step // 2}, step)
    run.log({"val/acc": 0.5, "big": 2**60 + 1, "low": float("-inf")}, 5)
    picture, table = ranklog.Image(np.zeros((2, 2, 3), "uint8")), ranklog.Table(columns=["a"], data=[[1]])
    run.log({"one": picture, "two": [picture, picture], "tables": [table, table], "page": [ranklog.Html("hi")] * 2}, 6)
    run.log({"spread": ranklog.Histogram([1, 2]), "said": ranklog.Text("hi")}, 6)
    for content in ("old", "new"):
        with open("model.pt", "w") as file:
            file.write(content)
        run.log_file("model.pt")
        run.log_artifact("model.pt", "net")
"""


def verdict(lab, code, *options, **env):
    return json.loads(lab.cli("verify", "r", "--json", *options, code=code, **env).stdout)["wandb"]


def non_zero(counts):
    return {kind: count for kind, count in counts.items() if count}


def test_a_run_is_whole_until_the_server_loses_doubles_or_changes_something(lab, wandb):
    lab.python(EVERYTHING).wait()
    lab.wait()
    run, calls = wandb.runs["r"], len(wandb.calls)
    assert lab.read("verify", "r") == "wandb: whole\n  values: 35 arrived\n  files: 9 arrived\n"
    assert {"UpsertBucket", "file_stream"}.isdisjoint(wandb.calls[calls:])

    lines = run.streams[HISTORY]
    rows = {json.loads(line).get("x"): offset for offset, line in lines.items()}
    lines[rows[1.1]] = lines[rows[1.1]].replace('"x":1.1', '"x":9.5')
    lines[rows[2.1]] = lines[rows[2.1]].replace('"x":2.1', '"other":2.1')
    lines[len(lines)] = json.dumps({"_step": len(lines), "global_step": 3, "x": 3.1})
    run.files["model.pt"] = b"old"
    del run.files[picture := next(name for name in run.files if name.startswith("media/images/one"))]
    next(each for each in wandb.artifacts if each["artifactCollectionName"] == "net")["committed"] = False
    found = verdict(lab, 1)
    assert non_zero(found["values"]) == {"arrived": 33, "missing": 1, "different": 1, "doubled": 1}
    assert (found["result"], non_zero(found["files"])) == ("differs", {"arrived": 6, "missing": 2, "different": 1})
    printed = lab.cli("verify", "r", code=1).stdout
    for line in ("different: x at step 1 is 9.5 there, and 1.1 in the journal", "missing: x at step 2",
                 "doubled: x at step 3", f"missing: {picture}", "missing: the artifact net"):  # fmt: skip
        assert f"\n  {line}" in printed


def test_it_says_why_a_run_cannot_be_read_and_exits_1(lab, wandb):
    lab.python("ranklog.init(id='r').log({'x': 1})").wait()
    lab.wait()
    eventually(lambda: not under(lab.home.runs, "*.key"))
    calls = len(wandb.calls)
    assert verdict(lab, 1, WANDB_API_KEY=None)["error"] == "there is no API key; set WANDB_API_KEY"
    assert "this shell's is for another server" in verdict(lab, 1, WANDB_BASE_URL="http://127.0.0.1:9")["error"]
    assert len(wandb.calls) == calls

    wandb.bad_keys.add(WANDB_KEY)
    error = verdict(lab, 1)["error"]
    assert ("the API key was refused" in error, WANDB_KEY in error) == (True, False)
    wandb.bad_keys.clear()
    wandb.runs.clear()
    assert "Could not find run" in verdict(lab, 1)["error"]
    wandb.fail["*"] = "hang"
    assert verdict(lab, 1, "--timeout", 1)["error"] == "it gave no answer for 1 s"
    assert lab.processes("wandb-core") == lab.processes("read_back") == []


def test_an_accounts_live_run_is_read_with_its_own_key_and_what_is_not_sent_yet_is_pending(lab, wandb):
    ana = lab.listen("tcp")
    source = "run = ranklog.init(id='r')\nrun.log({'x': 1})\nwait_for('more')\nrun.log({'x': 2})\nwait_for('never')"
    lab.python(source, **ana, RANKLOG_HOME=lab.path / "job")
    eventually(lambda: lab.backend("r", "wandb")["sent"])
    wandb.fail["file_stream"] = 503
    lab.touch("more")
    eventually(lambda: lab.backend("r", "wandb")["pending"])
    wandb.bad_keys.add(admins := "0" * 40)
    found = verdict(lab, 0, WANDB_API_KEY=admins)
    assert (found["result"], non_zero(found["values"])) == ("accounted for", {"arrived": 1, "pending": 1})


@pytest.mark.long
def test_steps_that_count_tokens_are_read_back_and_a_row_too_long_loses_only_what_must_go(lab, wandb):
    source = """
        import wandb
        wandb.init(id="r")
        for n in range(3):
            wandb.log({"x": n}, step=n * 10**9)
        wandb.log({f"text{n}": "é" * 30_000 for n in range(180)})
    """
    assert "14 values (W&B takes no row of over 10 MB)" in lab.intercepted(source).wait().stderr
    assert non_zero(verdict(lab, 0)["values"]) == {"arrived": 169, "only_in_journal": 14}


def test_a_run_that_has_gone_nowhere_is_not_called_verified(lab):
    lab.env |= NO_EXIT_WAIT
    runs = {"local": "backends=[]", "offline": "backends=['wandb'], mode='offline'", "keyless": "backends=['wandb']"}
    lab.python("\n".join(f"ranklog.init(id='{id}', {options}).log({{'x': 1}})" for id, options in runs.items())).wait()
    assert "local has no backend" in lab.cli("verify", "local", code=1).stderr
    assert "the run is offline" in lab.cli("verify", "offline", code=1).stdout
    assert "nothing has been sent yet" in lab.cli("verify", "keyless", code=1).stdout
    assert "its backends are wandb" in lab.cli("verify", "keyless", "--backend", "comet", code=1).stderr


def test_no_key_leaves_its_folder_on_wandb_and_what_the_sdk_would_cut_is_counted(lab, wandb):
    source = """
        import numpy as np
        run = ranklog.init(id="r")
        picture = ranklog.Image(np.zeros((2, 2, 3), "uint8"))
        for key in ("../../up", "../" * 20 + os.getcwd()[1:] + "/out", os.getcwd() + "/out", "a\\\\..\\\\b", "é" * 100):
            run.log({key: picture}, 0)
            run.log({key: ranklog.Table(columns=["a"], data=[[1]])}, 1)
        run.log({"many": [picture] * 109}, 2)
        run.log_file(__file__, "../../code.py")
    """
    lab.python(source).wait()
    lab.wait()
    found = verdict(lab, 0)
    assert non_zero(found["values"]) == {"arrived": 11}
    assert [(each["values"], "108 images" in each["reason"]) for each in found["only_in_journal"]] == [(1, True)]
    names = [*wandb.runs["r"].files, *(name for each in wandb.artifacts for name in each["files"])]
    assert [name for name in names if name.startswith("/") or ".." in name.split("/")] == []
    assert [path.name for path in lab.work.iterdir()] == ["script0.py"]

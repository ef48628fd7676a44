"""The released client, as its wheel, against this daemon; and what it pickled. Never regenerate these fixtures."""

import pickle
import pickletools
import textwrap
from pathlib import Path

import pytest

import ranklog
from ranklog._base import is_locked
from tests.support.lab import PRELUDE, eventually, only

FIXTURES = Path(__file__).parents[1] / "fixtures/format2"
WHEEL = FIXTURES / "ranklog_client-0.1.0-py3-none-any.whl"


def released(lab, source):
    """A job from before an upgrade: it has the old client in memory, and what it starts is the new code."""
    path = lab.work / "released.py"
    # That release cannot start a process under conda's Python, whose posix_spawn makes no session.
    mend = "spawn = os.posix_spawn\nos.posix_spawn = lambda *args, setsid=0, **more: spawn(*args, **more)\n"
    check = f"{mend}assert ranklog.__file__.startswith({str(WHEEL)!r})\n"
    path.write_text(f"import sys\nsys.path.insert(0, {str(WHEEL)!r})\n{PRELUDE}{check}{textwrap.dedent(source)}")
    return path


@pytest.mark.parametrize("transport", ["private", "http"])
def test_a_released_client_logs_reads_back_and_fails_through_this_daemon(lab, comet, transport):
    env = {} if transport == "private" else lab.listen(transport, RANKLOG_ALLOWED_VENDOR_URLS=comet.url)
    source = """
        run = ranklog.init("project", config={"lr": 0.1})
        run.define_metric("n", reduce="sum")
        run.log({"x": 2.0 * run.rank, "n": 1, "page": ranklog.Html("hello")}, step=0)
        run.log_file(__file__, "code.py")
        assert run.flush(10**6)
        touch(f"logged{run.rank}")
        wait_for(f"logged{1 - run.rank}")
        report([run.history("x"), run.latest()["n"], ranklog.attach(run.id).config.lr])
        if run.rank:
            raise ValueError("bad batch")
    """
    first, second = lab.ranks(released(lab, source), 2, **env)
    assert first.wait().reports == second.wait(1).reports == [[[[0, 1]], 2, 0.1]]
    lab.wait("job", **env)
    shown = lab.show("job", **env)
    assert (shown["state"], shown["failure"]["rank"], shown["dropped"]) == ("failed", 1, {})
    assert (len(shown["summary"]["page"]), only(shown["files"])["name"]) == (2, "code.py")
    assert only(comet.experiments).series("x") == [(0, 1)]


def test_a_released_client_starts_this_courier_which_delivers_what_it_leaves(lab):
    env = lab.listen("tcp") | {"RANKLOG_HOME": lab.path / "node"}
    source = "run = ranklog.init(id='r')\ntouch('open')\nwait_for('go')\nrun.log({'x': 1})\nos._exit(0)"
    job = lab.python(released(lab, source), **env)
    lab.wait_for("open")
    eventually(lambda: is_locked(lab.path / "node/control/courier.lock"))
    lab.touch("go")
    job.wait()
    eventually(lambda: lab.peek("r").get("state") == "crashed")  # this delivers nothing itself
    assert lab.series("r", "x") == [(0, 1)]


def test_a_released_client_leaves_a_snapshot_by_the_commands_earlier_name(lab):
    script = released(lab, "ranklog.init(id='r', backends=['wandb']).log({'x': 1})\nranklog.run.flush(10**6)")
    lab.python(script, SLURM_JOB_ID=7, RANKLOG_EXIT_WAIT=0).wait()
    assert lab.series(lab.work / "ranklog-r.ranklog", "x") == [(0, 1)]


def test_a_released_checkpoint_opens_with_its_config_media_errors_and_functions(lab):
    source = """
        import pickle
        saved = pickle.load(open(sys.argv[1], "rb"))
        saved["run"].log({"lr": saved["config"].lr, **saved["media"]}, step=0)
        saved["summary"]["best"] = 3
        assert (saved["init"].func, saved["spawn"]) == (ranklog.init, ranklog.spawn)
        report([[isinstance(error, ranklog.RanklogError), str(error)] for error in saved["errors"]])
    """
    job = lab.python(source, FIXTURES / "checkpoint.pickle").wait()
    assert (job.reports, "it is not a PNG" in job.stderr) == ([[[True, "a"], [True, "b"]]], True)
    summary = lab.show("pickled")["summary"]
    assert (summary.pop("lr"), summary.pop("best"), summary["image"][0]["caption"]) == (0.1, 3, "black")
    kinds = ["audio", "histogram", "html", "image", "table", "text", "video"]
    assert {key: only(items)["kind"] for key, items in summary.items()} == dict(zip(kinds, kinds, strict=True))


@pytest.mark.heavy
def test_released_adapters_open_and_log(lab):
    source = """
        import pickle
        lightning, accelerate, catalyst, transformers = pickle.load(open(sys.argv[1], "rb"))
        lightning.log_metrics({"lightning": 1}, step=0)
        accelerate.log({"accelerate": 2}, step=0)
        catalyst.logger.log({"catalyst": 3})
        transformers.run.log({"transformers": 4})
    """
    lab.python(source, FIXTURES / "adapters.pickle").wait()
    assert lab.show("pickled")["summary"] == {"lightning": 1, "accelerate": 2, "catalyst": 3, "transformers": 4}


def test_new_pickles_name_no_private_module(monkeypatch, tmp_path):
    monkeypatch.setenv("RANKLOG_HOME", str(tmp_path))
    run = ranklog.init(mode="disabled", config={"lr": 0.1})
    ranklog.finish()
    public = [getattr(ranklog, name) for name in ranklog.__all__]
    data = pickle.dumps([run.config, run.summary, ranklog.Text("a"), ranklog.RanklogError("b"), public])
    texts = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert {text for text in texts if text.startswith("ranklog")} == {"ranklog"}
    assert pickle.loads(data)[0].lr == 0.1

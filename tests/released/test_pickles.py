"""What a released client pickled. Never regenerate these fixtures."""

import pickle
import pickletools
from pathlib import Path

import pytest

import ranklog
from tests.support.lab import only

FIXTURES = Path(__file__).parents[1] / "fixtures/format2"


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


def test_the_pickle_of_an_intercepted_run_names_no_private_module(lab):
    source = """
        import pickle, wandb
        open("checkpoint", "wb").write(pickle.dumps(wandb.init(id="r", mode="offline")))
    """
    lab.intercepted(source, RANKLOG_BACKENDS="none").wait()
    texts = {argument for _, argument, _ in pickletools.genops((lab.work / "checkpoint").read_bytes())}
    assert {text for text in texts if str(text).startswith("ranklog")} == {"ranklog", "ranklog.pickles"}
    lab.intercepted(
        'import pickle; pickle.load(open("checkpoint", "rb")).log({"x": 1})', RANKLOG_BACKENDS="none"
    ).wait()
    assert lab.series("r", "x") == [(0, 1)]

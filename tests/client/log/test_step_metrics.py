"""On W&B, a value is plotted against the step metric of its own call, and against the job's own clock."""

import pytest

from tests.support.lab import only
from tests.support.wire import Stream, send_all

LOOP = """
    def train(run):
        run.define_metric("val_loss", step_metric="epoch")
        run.define_metric("test/*", step_metric="global_step")
        for epoch in range(first, first + 3):
            for number in range(4):
                run.log({"loss": 1.0, "epoch": epoch, "global_step": 10 * epoch + number})
            run.log({"val_loss": 10.0 - epoch, "epoch": epoch})
            run.log({"test/acc": epoch / 10})
        run.finish()

    first = int(sys.argv[1])
    train(ranklog.init(id="ours"))
    if sys.argv[2:]:
        import wandb
        train(wandb.init(id="stock", settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True)))
"""


def pairs(run, axis, key):
    return [(row[axis], row[key]) for row in run.history if key in row]


def test_a_value_has_the_step_metric_of_its_call_or_the_last_before_it_as_with_the_sdk(lab, wandb, comet):
    lab.python(LOOP, 0, "stock").wait()
    for job in [lab.python(LOOP, 3, RANK=rank, WORLD_SIZE=2) for rank in range(2)]:  # a resume, on two ranks
        job.wait()
    lab.wait()
    ours, stock = wandb.runs["ours"], wandb.runs["stock"]
    assert list(dict(pairs(ours, "epoch", "val_loss")).items()) == [(epoch, 10 - epoch) for epoch in range(6)]
    assert pairs(ours, "epoch", "val_loss")[:3] == pairs(stock, "epoch", "val_loss")
    assert dict(pairs(ours, "logged/global_step", "test/acc")) == {10 * epoch + 3: epoch / 10 for epoch in range(6)}
    assert pairs(ours, "logged/global_step", "test/acc")[:3] == pairs(stock, "global_step", "test/acc")
    assert [step for step, _ in lab.series("ours", "val_loss")] == list(range(6))
    assert dict(only(comet.experiments).series("epoch")) == dict(lab.series("ours", "epoch"))  # it gets no more


def test_the_runtime_is_the_jobs_without_the_pause_between_its_attempts(lab, wandb):
    env = lab.listen("tcp")
    first = Stream(0, 1, started=1000.0).log(0, time=1002.0, x=1.0).end("failed", 1005.3)
    second = Stream(0, 1, started=9000.0).log(1, time=9001.0, x=1.0).end(time=9004.0)
    send_all(env, first, second)
    lab.cli("snapshot", "run", "run.ranklog")
    lab.cli("sync", "run.ranklog", "--to", "wandb", RANKLOG_HOME=lab.path / "other")
    run = only(wandb.runs)
    assert [row["_runtime"] for row in run.history] == pytest.approx([2, 6.3], abs=0.002)
    assert [run.summary["_runtime"], run.summary["_wandb"]["runtime"]] == pytest.approx([9.3, 9.3])
    assert (run.summary["x"], run.exit_code) == (1, 0)

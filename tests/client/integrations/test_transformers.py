import textwrap

import pytest

from tests.standins import wandb_offline
from tests.support.lab import source_of


def test_report_to_finds_the_callback_and_a_stop_request_ends_training(lab):
    job = lab.python("""
        import torch, transformers
        from ranklog.integrations.transformers import RanklogCallback

        class Model(torch.nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x).sum()}

        def train(report_to, callbacks):
            arguments = transformers.TrainingArguments(
                "out", run_name="named", max_steps=5, logging_steps=1, report_to=report_to, use_cpu=True
            )
            trainer = transformers.Trainer(Model(1, 1), arguments, train_dataset=[{"x": [1.0]}], callbacks=callbacks)
            return trainer.train().global_step

        stopped = ranklog.init(id="stopped")
        stopped.request_stop()
        steps = [train("ranklog", None), train("none", [RanklogCallback(run=stopped, stoppable=True)])]
        open("steps", "w").write(str(steps))
    """)
    job.wait()
    assert (lab.work / "steps").read_text() == "[5, 1]"
    assert [step for step, _ in lab.series("named", "train/loss")] == [1, 2, 3, 4, 5]


def test_a_rank_that_loads_slowly_is_named_with_no_timer_in_the_script(lab):
    source = """
        import torch, transformers
        from ranklog.integrations.transformers import RanklogCallback

        class Model(torch.nn.Linear):
            def forward(self, x, labels, **loss_arguments):  # so each fetch ends in a collective
                return {"loss": super().forward(x).sum()}

        class Data(list):
            def __getitem__(self, index):
                time.sleep(0.3 * int(os.environ["RANK"]))
                return {"x": [1.0], "labels": [1]}

        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=1, max_steps=14, use_cpu=True)
        callbacks = [RanklogCallback()]
        transformers.Trainer(Model(1, 1), arguments, train_dataset=Data(range(64)), callbacks=callbacks).train()
    """
    lab.torchrun(source, 2).wait()
    assert [(alert["kind"], alert["rank"]) for alert in lab.show()["alerts"]] == [("straggler", 1)]


@pytest.mark.long
def test_each_trial_and_each_training_is_a_run_as_with_the_stock_callback(lab):
    main = """
    class Pruner(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number == 1

    make_trainer(RanklogCallback(backends=[]), report_to="wandb", eval_strategy="steps", eval_steps=2)
    search([0.1, 0.2, 0.4, 0.3], pruner=Pruner())
    sys.modules["wandb"].finish()

    make_trainer(callback := RanklogCallback(backends=[]), run_name="again")
    for trainer.args.learning_rate in (0.1, 0.2):
        trainer.train()
    trainer.train("out/checkpoint-2")
    callback.run.finish()
    make_trainer(RanklogCallback(backends=[]), run_name="retried", learning_rate=0.5, auto_find_batch_size=True).train()
    make_trainer(RanklogCallback(id="named", name="named", backends=[]))
    search([0.1, 0.2])
    raise ValueError("after the search")
    """
    lab.python(source_of("transformers_search") + textwrap.dedent(main), WANDB_MODE="offline").wait(1)
    lab.wait()
    assert {run["name"]: (run["state"], run["attempts"]) for run in lab.runs() if run["name"] != "retried"} == {
        **dict.fromkeys(["trial-0", "trial-1", "trial-3", "again", "named-trial-0", "named-trial-1"], ("finished", 1)),
        "trial-2": ("failed", 1),
        "again-fit2": ("finished", 2),
    }
    stock = [wandb_offline.read_run(path) for path in lab.work.glob("wandb/offline-run-*/*.wandb")]
    curves = {
        run["config"]["learning_rate"]: [
            (row["train/global_step"], row["train/loss"]) for row in run["history"] if "train/loss" in row
        ]
        for run in stock
    }
    shown = [lab.show(f"trial-{number}") for number in range(4)]
    assert [len(curves[rate]) for rate in (0.1, 0.2, 0.4, 0.3)] == [4, 2, 1, 4]
    assert {run["config"]["learning_rate"]: lab.series(run["id"], "train/loss") for run in shown} == curves
    assert [run["summary"].get("optuna/state") for run in shown] == [None, "pruned", None, None]
    assert shown[2]["failure"]["message"].endswith("ValueError: bad trial")

    assert [lab.show(name)["config"]["learning_rate"] for name in ("again", "again-fit2")] == [0.1, 0.2]
    assert lab.series("again", "train/loss") == curves[0.1]
    retried = lab.show("retried")
    assert (retried["attempts"], "out of memory" in str(retried["failure"])) == (1, False)

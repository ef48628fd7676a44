import textwrap

import pytest

from tests.support.lab import only, source_of

MODULE = source_of("lightning_module")
ROWS = [(step, step + 1) for step in range(4)]


def main(body):
    return f"{MODULE}\nif __name__ == '__main__':\n{textwrap.indent(textwrap.dedent(body), '    ')}"


@pytest.mark.parametrize(
    ("strategy", "package"),
    [
        ("ddp", "pytorch_lightning"),
        pytest.param("ddp_spawn", "lightning.pytorch", marks=pytest.mark.long),
        ("ddp_fork", "lightning.pytorch"),
    ],
)
def test_a_used_logger_goes_to_every_rank_and_fit_then_test_is_one_run(lab, wandb, comet, strategy, package):
    source = main("""
        logger = RanklogLogger("proj", log_checkpoints=True)
        logger.log_hyperparams({"early": 1})
        logger.log_text("note", text="before the fit", step=0)
        logger.experiment.flush()
        trainer, model = make_trainer(logger, strategy=sys.argv[1]), Model()
        trainer.fit(model)
        trainer.test(model, verbose=False)
        logger.log_table("table", columns=["a"], data=[[1]], step=9)
    """)
    job = lab.python(source, strategy, PACKAGE=package, RANKLOG_GRACE=60).wait()
    lab.wait()
    shown = lab.show()
    directory = f"./{shown['name']}/{shown['id']}/checkpoints"
    assert job.reports == [[shown["name"], shown["id"], directory, 4]] * 2
    assert (shown["state"], shown["world_size"], shown["summary"]["test"]) == ("finished", 2, 5)

    run, experiment = only(wandb.runs), only(comet.experiments)
    assert run.series("x") == experiment.series("x") == ROWS
    assert run.config["early"] == experiment.params["early"] == 1
    assert run.config["base"] == experiment.params["base"] == 0
    assert {upload.get("type") for upload in experiment.uploads} == {"text-sample", "dataframe", None}
    (model,) = [artifact for artifact in wandb.artifacts if artifact["artifactTypeName"] == "model"]
    checkpoint = only((lab.work / directory).iterdir())
    assert (model["committed"], model["files"][checkpoint.name]) == (True, checkpoint.read_bytes())


def test_folds_are_separate_runs_and_a_failure_belongs_to_its_own_fold(lab):
    source = main("""
        reused = RanklogLogger(name="fold0")
        make_trainer(reused, strategy="ddp").fit(Model())
        make_trainer(reused, strategy="ddp").fit(Model(50.0))
        make_trainer(RanklogLogger(name="fold1"), strategy="ddp").fit(Model(100.0, fail=True))
    """)
    lab.python(source).wait(None)
    lab.wait()
    assert {run["name"]: run["world_size"] for run in lab.runs()} == {"fold0": 2, "fold0-fit2": 2, "fold1": 2}
    assert lab.series("fold0-fit2", "x") == [(step, 50 + value) for step, value in ROWS]
    assert (lab.series("fold0", "x"), lab.series("fold1", "x")[:2]) == (ROWS, [(0, 101), (1, 102)])
    assert lab.show("fold0")["state"] == lab.show("fold0-fit2")["state"] == "finished"
    failed = lab.show("fold1")
    assert (failed["state"], failed["failure"]["rank"]) == ("failed", 1)
    assert failed["failure"]["message"].endswith("ValueError: bad batch")


def test_an_earlier_fold_stays_finished_when_the_process_is_killed_in_a_later_one(lab):
    source = main("""
        make_trainer(RanklogLogger(id="done"), devices=1).fit(Model())
        Model.training_step = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        make_trainer(RanklogLogger(id="killed"), devices=1).fit(Model())
    """)
    lab.python(source).wait(-9)
    assert {run["id"]: run["state"] for run in lab.runs()} == {"done": "finished", "killed": "crashed"}


def test_an_exception_that_the_script_catches_reaches_the_run_and_a_stop_request_ends_training(lab):
    source = main("""
        try:
            make_trainer(RanklogLogger(id="caught"), devices=1).fit(Model(fail=True))
        except ValueError:
            pass
        logger = RanklogLogger(id="stopped")
        logger.experiment.request_stop()
        make_trainer(logger, max_epochs=-1, callbacks=[StopCallback(3)], strategy="ddp_fork").fit(Model())
    """)
    job = lab.python(source).wait()
    assert "bad batch" in lab.show("caught")["failure"]["message"]
    (step,) = {report[-1] for report in job.reports}
    assert (len(job.reports), step % 3, lab.show("stopped")["state"]) == (2, 0, "finished")


def test_a_datamodule_with_a_closure_trains_under_spawn_and_a_lock_is_named(lab):
    source = main("""
        class Data(L.LightningDataModule):
            def __init__(self, scale):
                super().__init__()
                def transform(batch):
                    return batch * scale
                self.transform, self.cache = transform, {}
            def train_dataloader(self):
                return torch.utils.data.DataLoader(self.transform(torch.ones(8, 1)))

        bad = Data(2)
        bad.cache["guard"] = threading.Lock()
        try:
            make_trainer(False, strategy=SpawnStrategy()).fit(Model(), datamodule=bad)
        except ranklog.RanklogError as error:
            report(str(error))
        make_trainer(RanklogLogger(id="r"), strategy=SpawnStrategy()).fit(Model(), datamodule=Data(2))
    """)
    job = lab.python(source).wait()
    assert job.reports[0].startswith("cannot send datamodule.cache['guard'] (a lock) to")
    assert lab.series("r", "x") == ROWS


def test_the_logger_works_from_a_lightning_cli_file(lab):
    (lab.work / "run.yaml").write_text(
        textwrap.dedent("""
            trainer:
              logger:
                class_path: ranklog.integrations.lightning.RanklogLogger
                init_args: {project: proj, name: from-yaml, tags: [a], backends: []}
              accelerator: cpu
              devices: 2
              strategy: ddp
              max_epochs: 1
              log_every_n_steps: 1
        """)
    )
    source = main("from lightning.pytorch.cli import LightningCLI\nLightningCLI(Model)")
    lab.python(source, "fit", "--config", "run.yaml").wait()
    lab.wait()
    shown = lab.show()
    assert (shown["name"], shown["tags"], lab.series("from-yaml", "x")) == ("from-yaml", ["a"], ROWS)


def test_a_rank_that_loads_slowly_is_named_with_no_timer_in_the_script(lab):
    source = main("""
        def collate(items):
            time.sleep(0.3 * trainer.global_rank)
            return torch.stack(items)
        Model.train_dataloader = lambda self: torch.utils.data.DataLoader(torch.ones(28, 1), collate_fn=collate)
        trainer = make_trainer(RanklogLogger(), strategy="ddp_fork", profiler="simple")
        trainer.fit(Model())
    """)
    job = lab.python(source).wait()
    assert [(alert["kind"], alert["rank"]) for alert in lab.show()["alerts"]] == [("straggler", 1)]
    assert "train_dataloader_next" in job.stdout + job.stderr  # the user's profiler goes on working

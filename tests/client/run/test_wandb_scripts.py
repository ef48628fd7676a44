from tests.support.lab import eventually, only


def test_the_common_wandb_script_runs_unchanged(lab, wandb):
    job = lab.python("""
        import numpy as np
        import ranklog as wandb

        wandb.login()
        wandb.init(project="p", name="warm-up", backends=[])
        run = wandb.init(project="p", id="r", config={"lr": 0.1}, resume="allow", reinit=True,
                         dir="logs", save_code=True)
        wandb.config.epochs = 2
        wandb.config.update({"lr": 0.2}, allow_val_change=True)
        wandb.define_metric("loss", summary="min")
        wandb.define_metric("val/*", step_metric="epoch")
        wandb.watch(object(), log="all")
        for epoch in range(wandb.config.epochs):
            wandb.log({"loss": 9.0}, commit=False)
            wandb.log({"loss": wandb.config["lr"] + epoch}, commit=False)
            wandb.log({"epoch": epoch, "val/image": wandb.Image(np.zeros((4, 4, 3)), caption="black")})
        wandb.run.summary["best"] = wandb.summary["epoch"]
        wandb.finish(quiet=True)
        for mistake in (lambda: wandb.init(projekt="p"), lambda: wandb.agent):
            try:
                mistake()
            except Exception as error:
                report(str(error))
        report([wandb.run, ranklog.attach("warm-up").name])
        os._exit(0)
    """).wait()
    lab.wait()
    run = only(wandb.runs)
    assert (run.series("loss"), run.series("epoch")) == ([(0, 0.2), (1, 1.2)], [(0, 0), (1, 1)])
    assert (run.config["lr"], run.config["epochs"], run.summary["loss"], run.summary["best"]) == (0.2, 2, 0.2, 1)
    assert [image["caption"] for _, image in run.series("val/image")] == ["black"] * 2
    assert "val/" in str(run.config["_wandb"]["m"])
    assert [each["state"] for each in lab.runs()] == ["finished"] * 2
    assert all(
        words in job.stderr for words in ("init(save_code=...) is not supported", "watch(object) is not carried")
    )
    assert "'projekt'" in job.reports[0]
    assert "--intercept" in job.reports[1]


def test_wandbs_other_calls_and_its_own_objects_work_too(lab, wandb):
    job = lab.python("""
        import pathlib, pickle, numpy as np, torch, wandb as sdk
        import ranklog as wandb
        from tensorboardX import SummaryWriter

        key = os.environ.pop("WANDB_API_KEY")
        wandb.login(key=key)
        run = wandb.init(settings=wandb.Settings(project="p", run_id="r"), sync_tensorboard=True)
        wandb.define_metric("loss", summary="min,max")
        model = torch.nn.Linear(2, 1)
        wandb.watch(model, log="all", log_freq=2)
        for step in range(4):
            model(torch.ones(2)).sum().backward()
            wandb.log({"loss": step / 2})
        pickle.loads(pickle.dumps(model))(torch.ones(2))
        table = wandb.Table(columns=["x", "y"], data=[[1, 2]])
        wandb.log({"curve": wandb.plot.line(table, "x", "y"), "image": sdk.Image(np.zeros((2, 2, 3), "uint8"))})
        with SummaryWriter("events") as writer:
            writer.add_scalar("board", 1.5, 3)
        pathlib.Path("notes.txt").write_text("saved")
        wandb.save("*.txt")
        pathlib.Path(run.dir, "model.bin").write_text("weights")
        wandb.save("model.bin")
        artifact = wandb.Artifact("data", "dataset")
        artifact.add_file("notes.txt")
        wandb.log_artifact(artifact).wait()
        wandb.log_model("notes.txt", "net")
        wandb.log_code(name="code")
        wandb.alert("Look", "at this", wandb.AlertLevel.ERROR)
        wandb.mark_preempting()
        run.tags, run.notes = ["late"], "added"
        while not run.url:
            time.sleep(0.1)
        report([run.step, run.url.endswith("/p/runs/r")])
    """).wait()
    lab.wait()
    run, shown = wandb.runs["r"], lab.show("r")
    assert (job.reports, shown["dropped"], shown["ignored"]) == ([[5, True]], {}, {})
    assert (run.summary["loss"], run.series("board"), run.preempting) == ({"min": 0, "max": 1.5}, [(3, 1.5)], True)
    assert [[step for step, _ in run.series(key)] for key in ("gradients/weight", "parameters/bias")] == [[2, 4]] * 2
    assert [run.summary[key]["_type"] for key in ("curve_table", "image")] == ["table-file", "image-file"]
    assert list(run.config["_wandb"]["visualize"]) == ["curve"]
    assert (run.files["notes.txt"], run.files["model.bin"]) == (b"saved", b"weights")
    assert {each["artifactTypeName"] for each in wandb.artifacts} >= {"dataset", "model", "code"}
    assert [(alert["title"], alert["text"], alert["severity"]) for alert in run.alerts] == [
        ("Look", "at this", "ERROR")
    ]
    assert (run.fields["tags"], run.fields["notes"], shown["alerts"][0]["kind"]) == (["late"], "added", "user")


def test_the_stop_button_sets_the_flag(lab, wandb):
    source = """
        run = ranklog.init(id="r", world_size=1)
        while not run.should_stop:
            run.log({"x": 1})
            time.sleep(0.05)
    """
    job = lab.python(source)
    eventually(lambda: "r" in wandb.runs and wandb.runs["r"].received)
    assert job.process.poll() is None
    wandb.runs["r"].stopped = True
    job.wait()


def test_users_can_capture_logs_in_their_own_tests(lab):
    job = lab.python("""
        import ranklog.testing
        with ranklog.testing.capture() as runs:
            with ranklog.init("p", config={"lr": 1}, backends=["wandb"]) as run:
                for step in range(2):
                    ranklog.log({"train": {"loss": step / 2}, "note": ranklog.Text("hi")})
                run.summary["best"] = 0
                run.log_file(__file__, "script.py")
                run.request_stop()
                report([run.history("train/loss"), run.should_stop])
            try:
                with ranklog.init() as run:
                    run.log({"bad": None})
            except ranklog.RanklogError:
                pass
        run.log({"late": 1})
        first = runs[0]
        report([first.project, first.config, first.summary, first.files, first.latest()["train/loss"]])
        report([first.latest()["note"][0]["text"], [each.state for each in runs], ranklog.run])
    """).wait()
    assert job.reports == [
        [[[0, 0], [1, 0.5]], True],
        ["p", {"lr": 1}, {"best": 0}, ["script.py"], 0.5],
        ["hi", ["finished", "failed"], None],
    ]
    assert (lab.home.path.exists(), lab.processes(), job.stderr) == (False, [], "")

from tests.support.lab import eventually, only, source_of


def test_the_common_wandb_script_runs_unchanged(lab, wandb):
    job = lab.python(source_of("wandb_style_training")).wait()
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
    job = lab.python(source_of("wandb_style_files")).wait()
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

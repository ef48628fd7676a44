"""A later fit gets its own run, with all that was defined in the first."""


def test_a_second_fit_keeps_several_summaries_and_leaves_the_first_alone(lab):
    job = lab.python("""
        from accelerate import Accelerator
        from ranklog.integrations.accelerate import RanklogTracker
        accelerator = Accelerator(log_with=RanklogTracker(name="folds"), cpu=True)
        for fold in range(2):
            accelerator.init_trackers("p")
            if fold == 0:
                ranklog.run.define_metric("x", summary="min,max", step_metric="epoch")
            for step in range(3):
                accelerator.log({"x": 10 * fold + step, "epoch": step}, step=step)
            accelerator.end_training()
    """).wait()
    lab.wait()
    assert "cannot open" not in job.stderr
    assert {run["name"]: lab.show(run["id"])["summary"] for run in lab.runs()} == {
        "folds": {"x": {"min": 0, "max": 2}, "epoch": 2},
        "folds-fit2": {"x": {"min": 10, "max": 12}, "epoch": 2},
    }

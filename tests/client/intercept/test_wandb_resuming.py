"""What only W&B knows of a run, an intercepted script learns from it."""

import sys

from tests.support.lab import only
from tests.support.wandb_dashboard import QUIET, both_ways, dashboard

RESUMING = """
    import wandb
    first = sys.argv[2] == "first"
    labels = {"name": "my-llama", "tags": ["a"], "notes": "why", "group": "g"} if first else {}
    resume, config = ("allow", {"a": {"value": 1}}) if first else ("must", {"b": 2})
    run = wandb.init(project="p", id=sys.argv[1], resume=resume, config=config, **labels)
    before = [run.resumed, run.name, run.tags, run.notes, run.entity, dict(run.config), run.summary.get("x")]
    for x in range(3):
        wandb.log({"x": x + 10 * (not first)})
    report([*before, run.step])
"""
RESUMED = [True, "my-llama", ["a"], "why", "lab", {"a": {"value": 1}, "b": 2}, 2, 6]


def test_a_run_goes_on_as_it_would_have_whether_it_began_with_ranklog_or_not(lab, wandb):
    for turn in ("first", "second"):
        real, ours = both_ways(lab, RESUMING, turn)
        assert ours == real
    assert ours == [RESUMED]
    assert dashboard(wandb, "ours") == dashboard(wandb, "real")

    lab.start(sys.executable, lab.unchanged(RESUMING), "adopted", "first", **QUIET).wait()
    assert lab.intercepted(RESUMING, "adopted", "second").wait().reports == [RESUMED]
    assert dashboard(wandb, "adopted") == dashboard(wandb, "real")


def test_training_goes_on_from_the_journal_while_wandb_is_down(lab, wandb):
    lab.intercepted(RESUMING, "r", "first").wait()
    wandb.fail["*"] = "hang"
    (report,) = lab.intercepted(RESUMING, "r", "second", RANKLOG_EXIT_WAIT=0).wait().reports
    assert report[:4] + report[5:] == RESUMED[:4] + RESUMED[5:]
    wandb.fail.clear()
    lab.cli("sync")
    assert wandb.runs["r"].series("x") == [(0, 0), (1, 1), (2, 2), (3, 10), (4, 11), (5, 12)]


def test_must_and_never_are_checked_and_a_fork_begins_after_its_step(lab, wandb):
    job = lab.intercepted("""
        import wandb
        def refusal(**arguments):
            try:
                wandb.init(project="p", **arguments)
            except wandb.errors.UsageError as error:
                return str(error).partition(" is given")[0]
        report(refusal(id="r", resume="must"))
        with wandb.init(project="p", id="r", resume="never") as run:
            run.log({"x": 1})
        report(refusal(id="r", resume="never"))
        with wandb.init(project="p", id="fork", fork_from="r?_step=4") as run:
            run.log({"x": 2})
    """).wait()
    assert job.reports == ["resume='must'", "resume='never'"]
    fork = wandb.runs["fork"]
    assert (sorted(wandb.runs), fork.series("x")) == (["fork", "r"], [(5, 2)])
    assert fork.config["_wandb"]["branch_point"] == {"run_id": "r", "step": 4}


def test_auto_resumes_a_run_that_has_failed(lab, wandb):
    script = lab.unchanged("""
        import wandb
        run = wandb.init(project="p", resume="auto")
        run.log({"x": run.step})
        sys.exit(int(not run.resumed))
    """)
    lab.intercepted(script).wait(1)
    lab.intercepted(script).wait()
    assert only(wandb.runs).series("x") == [(0, 0), (1, 1)]

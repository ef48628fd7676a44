"""A job that resumes and passes no step."""

import pytest

from tests.support.lab import only

COUNT = """
    run = ranklog.init(id="r", backends=sys.argv[2:])
    for _ in range(3):
        run.log({"x": float(sys.argv[1]) + run.rank, "note": ranklog.Text("words")})
    os._exit(0) if os.environ.get("DIE") else None
"""


def test_two_ranks_go_on_after_the_last_step_here_and_on_the_vendor(lab, wandb):
    for base in (10, 20):
        for job in [lab.python(COUNT, base, "wandb", RANK=rank, WORLD_SIZE=2) for rank in range(2)]:
            job.wait()
    lab.wait()
    expected = list(enumerate([10.5] * 3 + [20.5] * 3))
    assert lab.series("r", "x") == expected
    assert dict(only(wandb.runs).series("x")) == dict(expected)
    assert [step for step, _ in lab.series("r", "note")] == list(range(6))


@pytest.mark.parametrize("last", ["dead", "live"])
def test_attempts_that_never_reached_the_daemon_follow_each_other(lab, last):
    away = {"RANKLOG_ADDRESS": lab.home.address}
    lab.python("run = ranklog.init(id='r')\nfor _ in range(50_000): run.log({'x': 0.0})\nos._exit(0)", **away).wait()
    lab.python(COUNT, 1, **away, DIE=1).wait()
    job = lab.python(f"{COUNT}\n    touch('logged')\n    assert run.flush(200)", 2, **away, DIE="1" * (last == "dead"))
    job.wait() if last == "dead" else lab.wait_for("logged")
    lab.serve()
    job.wait()
    lab.wait()
    assert lab.series("r", "x")[49_999:] == list(enumerate([0, 1, 1, 1, 2, 2, 2], 49_999))


def test_the_summary_that_an_earlier_attempt_set_can_be_read(lab):
    source = "run = ranklog.init(id='r')\nrun.summary['best'] = run.summary.get('best', 0) + 1"
    for _ in range(2):
        lab.python(source).wait()
    assert lab.show("r")["summary"] == {"best": 2}


def test_a_resume_from_a_checkpoint_leaves_one_curve_and_both_attempts_readable(lab, wandb):
    script = lab.script("""
        first, last, lr = map(float, sys.argv[1:])
        run = ranklog.init(id="r", config={"lr": lr}, world_size=1)
        for step in range(int(first), int(last)):
            run.log({"loss": 1.0 if step < 240 else 99.0}, step=step)
        assert last < 300, "diverged"
        report(len(run.history("loss", attempt=1)))
    """)
    lab.python(script, 0, 300, 0.1).wait(1)
    assert lab.python(script, 200, 240, 0.01).wait().reports == [300]
    lab.wait()
    assert lab.series("r", "loss") == [(step, 1) for step in range(240)]
    assert lab.series("r", "loss", "--attempt", 1)[-1] == (299, 99)
    assert lab.show("r")["summary"]["loss"] == only(wandb.runs).summary["loss"] == 1
    assert [each["config"] for each in lab.show("r")["attempt_list"]] == [{"lr": 0.1}, {"lr": 0.01}]
    text = lab.read("show", "r", COLUMNS=1000)
    assert ("config.lr: 0.1 -> 0.01" in text, "0 300 0.1 -> " in text, "AssertionError: diverged" in text) == (
        True,
    ) * 3
    assert "no attempt 3; it has 2" in lab.cli("history", "r", "--attempt", 3, code=1).stderr

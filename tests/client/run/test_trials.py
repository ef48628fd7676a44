"""One process with several runs: each has its own ending."""

import sys

import pytest


@pytest.mark.parametrize(("death", "last"), [("1 / 0", "failed"), ("os.kill(os.getpid(), signal.SIGKILL)", "crashed")])
def test_a_run_that_the_process_had_moved_on_from_is_finished(lab, death, last):
    script = lab.script(f"for lr in (1, 2, 3):\n ranklog.init(id=str(lr)).log(dict(lr=lr))\n{death}")
    lab.cli("run", "--", sys.executable, script, code=None)
    shown = [lab.show(id) for id in "123"]
    assert [(run["state"], bool(run["failure"])) for run in shown] == [("finished", False)] * 2 + [(last, True)]


def test_a_run_that_is_used_again_or_that_holds_finished_trials_shares_the_failure(lab):
    lab.python("""
        left, logged, summarised, sweep = (ranklog.init(id=id) for id in ("left", "logged", "summarised", "sweep"))
        for _ in range(2):
            logged.log({"x": 1.0})
        with ranklog.init(id="trial"):
            logged.log({"x": 1.0})  # under a known key, as the quick path would take it
            summarised.summary["best"] = 1
        1 / 0
    """).wait(1)
    finished = {run["id"] for run in lab.runs() if run["state"] == "finished"}
    assert (finished, len(lab.runs())) == ({"left", "trial"}, 5)


def test_a_run_that_the_process_had_moved_on_from_does_not_get_the_next_ones_output(lab):
    lab.python("for id in 'ab':\n ranklog.init(id=id)\n print('in', id)\n1 / 0").wait(1)
    first, second = (lab.read("logs", id, "--rank", 0).splitlines() for id in "ab")
    assert (first, second[0], second[-1]) == (["in a"], "in b", "ZeroDivisionError: division by zero")

"""W&B's exporters are forked from one process that has imported its SDK."""

import psutil

from tests.support.lab import WANDB_KEY, eventually, is_alive, only

LIVE = """
    run = ranklog.init(id=sys.argv[1], backends=["wandb"])
    run.log({"x": 1})
    wait_for("killed")
    run.log({"x": 2})
"""


def test_they_share_a_template_that_has_no_key_and_they_come_back_if_it_is_killed(lab, wandb):
    lab.serve()
    jobs = [lab.python(LIVE, name) for name in "ab"]
    eventually(lambda: all(lab.backend(name, "wandb")["sent"] for name in "ab"))
    exporters = lab.exporters()
    template = psutil.Process(only({each.ppid() for each in exporters}))
    assert (len(exporters), template.ppid()) == (2, lab.daemon().pid)
    assert WANDB_KEY not in str(template.environ())
    assert len({each.cwd() for each in exporters}) == 2

    template.kill()
    eventually(lambda: not any(map(is_alive, exporters)))
    lab.touch("killed")
    for job, name in zip(jobs, "ab", strict=True):
        job.wait()
        lab.wait(name)
        assert [row["x"] for row in wandb.runs[name].history] == [1, 2]
    eventually(lambda: not lab.processes("export.template"))

"""How interception reaches a process, and which processes it leaves alone."""

import os
import sys

import pytest

from tests.support.lab import RANKLOG, only

LOOK = """
    import importlib.util, subprocess
    state = [sorted(name for name in sys.modules if name.startswith(("rank" + "log", "wandb", "msgspec")))]
    state.append(getattr(sys.modules["sitecustomize"], "OWN", None))
    state.append(importlib.util.find_spec("wandb").origin.endswith("__init__.py"))
    look = "import sys, wandb; print('rank' 'log._intercept.wandb.sdk' in sys.modules)"
    child = subprocess.run([sys.executable, "-c", look], capture_output=True)
    report([*state, child.stdout.decode().strip()])
"""


def test_a_process_with_no_tracker_loads_only_the_hooks_and_the_users_own_sitecustomize(lab):
    (own := lab.path / "site").mkdir()
    (own / "sitecustomize.py").write_text("OWN = 'ran'")
    path = os.pathsep.join(filter(None, [str(own), lab.env.get("PYTHONPATH")]))
    job = lab.intercepted(LOOK, PYTHONPATH=path).wait()
    hooks = ["ranklog._base.import_hook", "ranklog._intercept.triggers"]
    assert (only(job.reports), job.stderr) == ([hooks, "ran", True, "True"], "")


@pytest.mark.parametrize(("switch", "intercepts"), [(None, False), ("0", False), ("true", True)])
def test_plain_run_intercepts_only_with_the_variable(lab, switch, intercepts):
    command = "run", sys.executable, "-c", "import sys, wandb; print('ranklog._intercept.patching' in sys.modules)"
    assert lab.cli(*command, RANKLOG_INTERCEPT=switch).stdout == f"{intercepts}\n"


def test_the_call_works_after_the_import_and_reaches_children_but_not_the_daemon(lab, wandb):
    job = lab.python("""
        import subprocess, wandb
        ranklog.intercept()
        ranklog.intercept()
        wandb.init(project="p", id="parent").log({"x": 1})
        wandb.finish()
        subprocess.run([sys.executable, "-c", "import wandb; wandb.init(project='p', id='child').log({'x': 2})"])
    """).wait()
    lab.wait()
    assert {id: run.series("x") for id, run in wandb.runs.items()} == {"parent": [(0, 1)], "child": [(0, 2)]}
    assert sorted(run["id"] for run in lab.runs()) == ["child", "parent"], job.stderr
    assert "RANKLOG_INTERCEPT" not in only(lab.processes("ranklog_sidecar.private")).environ()


@pytest.mark.parametrize(
    ("source", "why"),
    [("__version__ = '7.0.0'", "ranklog knows 0.21 and later"), ("__version__ = '0.99.0'", "wandb.sdk")],
)
def test_an_sdk_that_cannot_be_patched_is_left_alone_with_a_warning_that_show_lists(lab, source, why):
    (lab.work / "wandb.py").write_text(f"{source}\ndef init(): return 'its own'")
    job = lab.intercepted("import wandb\nreport(wandb.init())").wait()
    assert (job.reports, job.stderr.count("cannot be intercepted")) == (["its own"], 1)
    assert why in only(lab.show()["ignored"])
    assert "left alone" in lab.read("show", only(lab.runs())["id"])


def test_a_python_that_lacks_ranklog_says_so_and_runs_the_script(lab):
    (lab.work / "wandb.py").write_text("def init(): return 'its own'")
    job = lab.intercepted("sys.modules['msgspec'] = None\nimport wandb\nreport(wandb.init())").wait()
    assert (job.reports, job.stderr.count("nothing is intercepted")) == (["its own"], 1)


def test_a_malformed_switch_is_named(lab):
    job = lab.start(*RANKLOG, "run", "true", RANKLOG_INTERCEPT="wandb").wait(1)
    assert "RANKLOG_INTERCEPT is 'wandb'; it must be 1 or 0" in job.stderr

"""What is set with no code: reductions, the disabled mode, and the variables that the docs name."""

import re
import sys
from pathlib import Path

import pytest

from ranklog_sidecar import settings
from tests.support.lab import PATIENCE, only

ROOT = Path(__file__).parents[3]

TWO_RANKS = "RANK=0 WORLD_SIZE=2 $0 $1 & RANK=1 WORLD_SIZE=2 $0 $1; wait"
LOG = """
    value = 10 + 69 * int(os.environ["RANK"])
    run.log({"memory/peak": value, "tokens": value, "a=b": value, "loss": value}, step=0)
"""


@pytest.mark.parametrize("tracker", ["ranklog", "wandb"])
def test_reductions_come_from_the_command_line_and_the_variable(lab, wandb, tracker):
    script = lab.script(f"    import {tracker}\n    run = {tracker}.init(project='p')" + LOG)
    options = "--reduce", "memory/*=max", "--reduce", "a=b=min", *(["--intercept"] if tracker == "wandb" else [])
    variables = {"RANKLOG_REDUCE": "tokens=sum, memory/*=min", "RANKLOG_EXIT_WAIT": PATIENCE}
    lab.cli("run", *options, "--", "sh", "-c", TWO_RANKS, sys.executable, script, **variables)
    expected = {"memory/peak": 79, "tokens": 89, "a=b": 10, "loss": 44.5}
    assert {key: only(only(wandb.runs).series(key))[1] for key in expected} == expected


def test_a_rule_from_the_variable_beats_an_adapters_default(lab):
    source = """
    from ranklog.integrations import _reductions
    run = ranklog.init()
    _reductions._define(run, "memory/peak", "mean")
    """
    for rank in lab.ranks(source + LOG, 2, RANKLOG_REDUCE="memory/*=max"):
        rank.wait()
    assert lab.series("job", "memory/peak") == [(0, 79)]


@pytest.mark.parametrize(
    ("rule", "advice"), [("memory/*", "write PATTERN=REDUCTION"), ("x=median", "choose from mean")]
)
def test_a_bad_rule_is_refused_before_the_job_starts(lab, rule, advice):
    refused = lab.cli("run", "--reduce", rule, "--", "touch", "started", code=1).stderr
    assert ("--reduce has" in refused, advice in refused, (lab.work / "started").exists()) == (True, True, False)
    raised = lab.python("ranklog.init()", RANKLOG_REDUCE=rule).wait(1).stderr
    assert ("RANKLOG_REDUCE has" in raised, advice in raised, lab.runs()) == (True, True, [])


@pytest.mark.parametrize("variables", [{}, {"RANKLOG_MODE": "disabled", "RANK": 1}])
def test_a_disabled_run_leaves_the_interpreter_as_it_was(lab, variables):
    job = lab.python(
        """
        import builtins, threading
        def hooks():
            return sys.exit, builtins.exit, sys.excepthook, vars(SystemExit)["code"], threading.active_count()
        before = hooks()
        ranklog.intercept()
        with ranklog.init(mode="disabled") as run:
            run.log({"x": 1})
            run.config["lr"] = 1
        report(hooks() == before)
        """,
        **variables,
    )
    assert job.wait().reports == [True]


def test_doctor_knows_every_variable_that_the_docs_name():
    text = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    named = set(re.findall(r"\bRANKLOG_[A-Z_]*[A-Z]\b", text))
    for table in re.findall(r"^\| `(RANKLOG_[A-Z_]*)…`.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        prefix, first_cells = table[0], re.findall(r"^\|([^|]*)", table[1], re.MULTILINE)
        named |= {prefix + name for cell in first_cells for name in re.findall(r"`([A-Z_]+)`", cell)}
    assert {"RANKLOG_INTERCEPT", "RANKLOG_TOKEN_FILE"} <= named
    assert settings.unknown_variables(named) == []


def test_doctor_knows_the_variables_that_ranklog_sets_for_a_job(lab):
    code = "import os; from ranklog_sidecar import settings; print(settings.unknown_variables(os.environ))"
    job = lab.cli("run", "--intercept", "--reduce", "x=max", "--", sys.executable, "-c", code, RANK=0)
    assert job.stdout == "[]\n"

"""A vendor's privacy switch keeps from it at least what it does with the bare SDK, and nothing from the journal."""

import socket
import sys

import pytest

from ranklog._backends import installed
from ranklog._contract.privacy import CPU_FIGURES, GIT, GPU_FIGURES, MACHINE, Privacy
from tests.support.lab import only
from tests.support.repository import make_repository

# Either SDK would otherwise ask for a cloud's metadata, so the bare ones cannot show what these two switches do.
NO_METADATA = {"WANDB_X_DISABLE_STATS": "true", "COMET_AUTO_LOG_ENV_DETAILS": "false"}
WANDB_SCRIPT = """
    import pathlib, wandb as tracker
    config = {"lr": 1, "dataset": "patient" + "-records"}
    settings = tracker.Settings(**json.loads(os.environ["SETTINGS"]))
    run = tracker.init(id=os.environ["ID"], project="p", config=config, settings=settings,
                       config_exclude_keys=json.loads(os.environ["EXCLUDED"]))
    print("printed" + "-text")
    pathlib.Path("sub").mkdir(exist_ok=True)
    for name in ("top.pt", "sub/inner.pt"):
        pathlib.Path(name).write_text(f"content of {name}")
        run.save(name)
    run.log({"x": 1})
    raise ValueError("raised" + "-text")
"""
COMET_SCRIPT = """
    import comet_ml
    experiment = comet_ml.Experiment(experiment_key=os.environ["ID"], **json.loads(os.environ["SETTINGS"]))
    print("printed" + "-text")
    experiment.log_metric("x", 1)
    experiment.end()
"""


@pytest.fixture
def marks(lab):
    """A text for each thing that a vendor may learn of the job."""
    commit = make_repository(lab, "https://example.invalid/our-repo.git")
    return {
        "console": "printed-text", "traceback": "raised-text", "commit": commit, "remote": "our-repo",
        "host": f"'{socket.gethostname()}'", "arguments": "an-argument", "packages": "msgspec==", "alias": "'alias'",
        "interpreter": sys.executable, "top.pt": "content of top.pt", "sub/inner.pt": "content of sub/inner.pt",
        "config": "patient-records",
    }  # fmt: skip


def seen_in(received, marks):
    text = repr(received).replace('"', "'")
    return {name for name, mark in marks.items() if mark in text}


@pytest.mark.parametrize(
    ("variables", "settings", "file", "withheld"),
    [
        ({}, "{}", "", {"alias"}),
        (
            {"WANDB_CONSOLE": "off", "WANDB_IGNORE_GLOBS": "*.pt,*.bin", "EXCLUDED": '["dataset"]'},
            '{"host": "alias", "x_save_requirements": false}',
            "disable_git = true",
            {"console", "traceback", "top.pt", "config", "host", "packages", "commit", "remote"},
        ),
        (
            {"WANDB_X_DISABLE_MACHINE_INFO": "true"},
            '{"x_disable_meta": true, "ignore_globs": ["sub/*", "*.txt"]}',
            "",
            {"alias", "host", "arguments", "interpreter", "commit", "remote", "sub/inner.pt", "packages"},
        ),
    ],
    ids=["none", "many", "machine"],
)
def test_wandb_learns_what_it_would_from_its_own_sdk(lab, wandb, marks, variables, settings, file, withheld):
    (lab.work / "wandb").mkdir()
    (lab.work / "wandb" / "settings").write_text(f"[default]\n{file}\n")
    env = {"SETTINGS": settings, "EXCLUDED": "[]", **NO_METADATA, **variables}
    script = lab.unchanged(WANDB_SCRIPT)
    lab.start(sys.executable, script, "an-argument", ID="bare", **env).wait(1)
    lab.intercepted(script, "an-argument", ID="intercepted", **env).wait(1)
    lab.python(WANDB_SCRIPT.replace("wandb as", "ranklog as"), "an-argument", ID="native", **env).wait(1)
    lab.wait()
    seen = {id: seen_in(run, marks) for id, run in wandb.runs.items()}
    assert seen == dict.fromkeys(("bare", "intercepted", "native"), marks.keys() - withheld)

    shown = lab.show("native")
    assert (shown["environment"]["host"], len(shown["files"])) == (socket.gethostname(), 2)
    assert "raised-text" in shown["failure"]["message"]
    left_out = shown["backends"]["wandb"].get("only_in_journal", [])
    assert sum(each["files"] for each in left_out) == len(withheld & {"top.pt", "sub/inner.pt"})


@pytest.mark.parametrize(
    ("settings", "withheld"),
    [
        ("{}", set()),
        (
            '{"auto_output_logging": false, "log_git_metadata": false, "parse_args": false}',
            {"console", "commit", "arguments"},
        ),
    ],
    ids=["none", "many"],
)
def test_comet_learns_what_it_would_from_its_own_sdk(lab, comet, marks, settings, withheld):
    script, bare, ours = lab.unchanged(COMET_SCRIPT), "b" * 32, "c" * 32
    lab.start(sys.executable, script, "--data", "an-argument", ID=bare, SETTINGS=settings, **NO_METADATA).wait()
    lab.intercepted(script, "--data", "an-argument", ID=ours, SETTINGS=settings, **NO_METADATA).wait()
    seen = [seen_in(comet.experiments[key], marks) - {"remote"} for key in (bare, ours)]
    assert seen == [{"console", "commit", "arguments"} - withheld] * 2


def test_a_switch_concerns_one_vendor_and_holds_when_the_run_is_sent_later(lab, wandb, comet, marks):
    (lab.work / ".comet.config").write_text("[comet_auto_log]\noutput_logger = false\nenv_host = false\n")
    source = "ranklog.init(id='r', backends=[]).log({'x': 1}); print('printed' + '-text')"
    lab.python(source, COMET_AUTO_LOG_ENV_DETAILS=None, WANDB_DISABLE_GIT="true").wait()
    (lab.work / ".comet.config").unlink()
    lab.cli("sync", "r", "--to", "wandb", "--to", "comet")
    assert seen_in(only(wandb.runs), marks) == {"console", "host", "interpreter", "packages"}
    assert seen_in(only(comet.experiments), marks) == {"commit", "remote", "packages"}


@pytest.mark.parametrize(
    ("variable", "withheld"),
    [
        ("WANDB_CONSOLE=wrap", ()),
        ("WANDB_DISABLE_GIT=false", ()),
        ("WANDB_DISABLE_GIT=please", GIT),
        ("WANDB__DISABLE_META=1", MACHINE),
        ("WANDB_X_PRIMARY=false", (*MACHINE, "packages")),
        ("WANDB_GIT_REMOTE=fork", ("git_remote",)),
        ("WANDB_X_DISABLE_STATS=true", (*CPU_FIGURES, *GPU_FIGURES, "disk", "network", "process")),
        ("WANDB_X_STATS_DROP=accelerators", GPU_FIGURES),
        ("WANDB_X_STATS_KEEP=host.*,hw.gpu.*", ("gpu.celsius", "gpu.watts", "process")),
        ("COMET_AUTO_LOG_OUTPUT_LOGGER=simple", ()),
        ("COMET_AUTO_LOG_ENV_DETAILS=0", (*MACHINE, "packages", *CPU_FIGURES, *GPU_FIGURES)),
        ("COMET_AUTO_LOG_ENV_CPU=false", CPU_FIGURES),
        ("COMET_AUTO_LOG_ENV_GPU=false", GPU_FIGURES),
    ],
)
def test_what_each_variable_withholds(monkeypatch, tmp_path, variable, withheld):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("COMET_AUTO_LOG_ENV_DETAILS")
    monkeypatch.setenv(*variable.split("="))
    expected = {variable.partition("_")[0].lower(): Privacy(tuple(sorted(withheld)))} if withheld else {}
    assert installed.privacy() == expected


def test_the_scripts_own_setting_beats_a_variable_under_its_older_name_too(monkeypatch):
    monkeypatch.setenv("WANDB_CONSOLE", "off")
    given = {"wandb": {"console": "wrap", "_save_requirements": False}}
    assert installed.privacy(given)["wandb"] == Privacy(withheld=("packages",))

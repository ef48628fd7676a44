"""What init() refuses at once, and where it finds the vendors' keys."""

import os

import pytest

import ranklog
from ranklog._backends import choice, installed
from ranklog._base import processes
from ranklog._base.home import Home, on_network
from ranklog._contract.protocol import Destination
from ranklog_sidecar.export.environment import for_exporter


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RANKLOG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RANKLOG_ADDRESS", f"ipc://{tmp_path}/none")  # so that no daemon starts


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"backends": ["wanbd"]}, "'wanbd' is not a backend; choose from wandb, comet"),
        ({"backends": 3}, "backends must be"),
        ({"backends": {"comet": {"log_code": True}}}, "'log_code' is not an option of comet"),
        ({"backends": {"wandb": {"base_url": "wandb.lab"}}}, "'wandb.lab', must start with http"),
        ({"address": "localhost:7265"}, "'localhost:7265' is not a ranklog address"),
        ({"address": "tcp://host"}, "'tcp://host' is not a ranklog address"),
        ({"address": "http://host:port"}, "'http://host:port' is not a ranklog address"),
        ({"address": "http://ana:secret@host"}, "^(?!.*secret).*holds a password"),
        ({"token": "rl_\u200babc"}, "paste it again"),
        ({"mode": "dry"}, "mode is 'dry'"),
        ({"id": ""}, "id must be"),
        ({"id": "a/b", "backends": ["wandb"]}, "W&B refuses the id 'a/b'"),
        ({"tags": [""], "backends": ["wandb"]}, "W&B refuses the tag ''"),
        ({"tags": [1]}, "tags"),
        ({"tags": 1}, "tags"),
        ({"project": 7}, "project must be"),
        ({"rank": 2, "world_size": 2}, "rank must be a whole number from 0 to 1"),
        ({"config": 5}, "a config must be"),
        ({"config": [1, 2]}, "a config must be"),
    ],
)
def test_a_malformed_argument_is_named(arguments, words):
    with pytest.raises(ranklog.RanklogError, match=words):
        ranklog.init(**arguments)


@pytest.mark.parametrize(
    "variable",
    ["RANKLOG_GRACE", "RANKLOG_EXIT_WAIT", "RANKLOG_MODE", "RANKLOG_STRICT", "RANKLOG_MAX_NESTING", "RANKLOG_BACKENDS"],
)
def test_a_malformed_variable_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "soon")
    with pytest.raises(ranklog.RanklogError, match="'soon'"):
        ranklog.init()


def test_an_unusable_home_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RANKLOG_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(ranklog.RanklogError, match="set RANKLOG_HOME"):
        ranklog.init()


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "padded": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    ("file", "text", "backend"),
    [
        (".netrc", "machine other\n  password no\nmachine api.wandb.ai\n  login user\n  password KEY\n", "wandb"),
        (".comet.config", "[comet]\napi_key = KEY\n[comet_logging]\napi_key = no\n", "comet"),
        (".env", '# keys\nexport COMET_API_KEY="KEY" # mine\nOTHER=1\n', "comet"),
    ],
)
def test_login_files_work_as_people_save_them_or_the_cause_is_named(tmp_path, capsys, save, file, text, backend):
    (tmp_path / file).write_bytes(saved := save(text))
    if file == ".netrc" and not saved.isascii():
        assert choice.find(None, None) == ({}, {})
        said = capsys.readouterr().err
        assert ("saved as UTF-8 with no byte-order mark" in said, "KEY" in said) == (True, False)
        return
    assert choice.find(None, None) == ({backend: Destination()}, {backend: "KEY"})


def test_a_netrc_key_goes_only_to_its_own_host(tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("machine api.wandb.ai login user password KEY\ndefault login a password b\n")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    assert choice.find(None, None) == ({}, {})


def test_arguments_beat_variables_and_offline_needs_no_key(monkeypatch):
    for name, value in {"WANDB_MODE": "offline", "WANDB_ENTITY": "env", "COMET_API_KEY": "env"}.items():
        monkeypatch.setenv(name, value)
    assert choice.find(None, None) == (
        {"wandb": Destination(True, owner="env"), "comet": Destination()},
        {"comet": "env"},
    )
    found = choice.find({"wandb": {"api_key": "given"}}, "online", entity="given")
    assert found == ({"wandb": Destination(owner="given")}, {"wandb": "given"})
    assert choice.find([], None) == choice.find("none", None) == ({}, {})


def test_an_exporter_inherits_no_key_and_has_telemetry_off(monkeypatch, tmp_path):
    for name in ("WANDB_API_KEY", "WANDB_SERVICE", "COMET_API_KEY", "KUBERNETES_SERVICE_HOST", "RANK"):
        monkeypatch.setenv(name, "leak")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    wandb, comet = (for_exporter(tmp_path, installed.get(name).environment) for name in ("wandb", "comet"))
    assert "leak" not in [*wandb.values(), *comet.values()]
    assert wandb["WANDB_ERROR_REPORTING"] == comet["COMET_AUTO_LOG_ENV_DETAILS"] == "false"


def test_the_default_home_avoids_network_file_systems(tmp_path, monkeypatch):
    monkeypatch.delenv("RANKLOG_HOME")
    assert Home.find().path == tmp_path / ".local/state/ranklog"
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/a / ext4 rw\nfiler:/h {tmp_path} nfs4 rw\n/dev/b {tmp_path}/my\\040disk xfs rw\n")
    assert (on_network(tmp_path / "x", mounts), on_network(tmp_path / "my disk/x", mounts)) == (True, False)
    monkeypatch.setattr("ranklog._base.home.on_network", lambda path: on_network(path, mounts))
    assert str(Home.find().path) == f"/var/tmp/ranklog-{os.geteuid()}"


def test_a_system_without_proc_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "_PROC", tmp_path)
    with pytest.raises(ranklog.RanklogError, match="needs Linux"):
        processes.current()


@pytest.mark.parametrize(
    "call",
    [
        "ranklog.init(reinit=True, notes=5)",
        "ranklog.init(reinit=True, tags=[1])",
        "os.environ['RANKLOG_GRACE'] = 'soon'; ranklog.init(reinit=True)",
    ],
)
def test_a_call_that_is_refused_leaves_the_current_run_open(lab, call):
    source = f"""
        run = ranklog.init()
        try:
            {call}
        except ranklog.RanklogError:
            report(ranklog.run is run)
    """
    assert lab.python(source).wait().reports == [True]


def test_a_project_that_a_backend_refuses_ends_no_run_and_takes_no_id(lab):
    job = lab.python("""
        ranklog.init(id="first")
        try:
            ranklog.init(id="x", project="a/b", backends=["wandb"], reinit=True)
        except ranklog.RanklogError as error:
            report(str(error))
        ranklog.log({"loss": 1})
        report(ranklog.init(id="x", project="ab").project)
    """).wait()
    refusal, project = job.reports
    assert (refusal.startswith("W&B refuses the project"), project) == (True, "ab")
    assert "after finish()" not in job.stderr

"""Where ranklog is more careful than the SDKs: odd files, bad values, and switches that they overlook."""

import pytest

import ranklog
from ranklog._backends import choice
from ranklog._contract.protocol import Destination


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ranklog._base.errors._warned", set())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RANKLOG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RANKLOG_ADDRESS", f"ipc://{tmp_path}/none")  # so that no daemon starts


def assert_offline(backend, mode=None):
    assert choice.find({backend: {"api_key": "key"}}, mode) == ({backend: Destination(offline=True)}, {})


@pytest.mark.parametrize(
    "content",
    [
        "[default]\r\nmode = offline\r\n".encode("utf-8-sig"),
        "[default]\r\nmode = offline\r\n".encode("utf-16"),
        b"[default]\rmode = offline\r",
        b"a title\n= 3\n[Default] # see [1]\nentity\n\tmode\t=\t'Offline'  # 100% sure\n",
        b"[default]\nmode = online\n[default]\nmode = offline",
        "# caf\xe9\nmode = offline\n".encode("latin-1"),
    ],
    ids=["windows", "powershell", "old-mac", "untidy", "appended", "no-section"],
)
def test_a_switch_holds_in_a_file_that_the_sdk_would_give_up_on(tmp_path, content):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_bytes(content)
    assert_offline("wandb")


@pytest.mark.parametrize("directory", ["wandb", ".wandb"])
def test_a_switch_that_wandb_offline_leaves_in_wandb_dir_holds(tmp_path, monkeypatch, directory):
    monkeypatch.setenv("WANDB_DIR", "~/out")
    (tmp_path / "out" / directory).mkdir(parents=True)
    (tmp_path / "out" / directory / "settings").write_text("[default]\nmode = offline\n")
    assert_offline("wandb")


@pytest.mark.parametrize(
    ("backend", "variable"), [("wandb", "WANDB_MODE"), ("comet", "COMET_START_ONLINE"), ("comet", "RANKLOG_MODE")]
)
def test_a_switch_that_is_not_understood_is_named_and_uploads_nothing(monkeypatch, capsys, backend, variable):
    monkeypatch.setenv(variable, "ofline")
    assert_offline(backend)
    assert f"{variable} is 'ofline', which counts as offline" in capsys.readouterr().err


@pytest.mark.parametrize("variable", ["WANDB_DISABLED=yes", "COMET_MODE=DISABLED", "COMET_AUTO_LOG_DISABLE=please"])
def test_other_ways_to_switch_a_vendor_off_hold(monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    assert choice.find([variable[:5].lower()], None) == ({}, {})


def test_online_undoes_wandbs_switch_and_not_comets_disable_as_in_their_sdks(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("COMET_AUTO_LOG_DISABLE", "1")
    assert choice.find(["wandb", "comet"], "online").destinations == {"wandb": Destination()}
    assert choice.find({"comet": {"mode": "online"}}, None).destinations == {"comet": Destination()}
    assert_offline("wandb", "OFFLINE")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("WANDB_RUN_ID", "a/b"),
        ("WANDB_RUN_ID", "a" * 129),
        ("COMET_EXPERIMENT_KEY", "short"),
        ("WANDB_NAME", "two\nlines"),
        ("WANDB_NAME", "caf\udce9"),
        ("WANDB_TAGS", "fine," + "a" * 65),
        ("COMET_START_EXPERIMENT_TAGS", "a," * 1025),
        ("WANDB_RUN_GROUP", "a" * 257),
        ("WANDB_JOB_TYPE", "a" * 257),
        ("WANDB_NOTES", "a" * 16_385),
    ],
    ids=lambda text: ascii(text[:28]),
)
def test_a_bad_default_is_refused_by_its_variables_name(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ranklog.RanklogError, match=variable):
        ranklog.init(backends=["wandb"])

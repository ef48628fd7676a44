import json
import shutil
import subprocess
from pathlib import Path

import pytest

from ranklog import RanklogError
from ranklog._base.home import Home
from ranklog_sidecar import settings

ROOT = Path(__file__).parents[2]
TOML = 'zmq = "127.0.0.1:1"\ngrace = 5\nquota_disk = "2 GiB"\nmax_nesting = 3\nallowed_vendor_urls = ["http://a"]\n'


def load(tmp_path, content, **flags):
    (tmp_path / "ranklog.toml").write_bytes(content)
    return settings.load(Home(tmp_path), **flags)


@pytest.mark.parametrize(
    "content",
    [
        TOML.encode(),
        TOML.replace("\n", "\r\n").encode("utf-8-sig"),
        TOML.replace("\n", "\r\n").encode("utf-16"),
        TOML.replace('"127', '" 127').replace("grace = 5", "  GRACE =\xa0'5' # seconds").replace("a_d", "a-d").encode(),
    ],
    ids=["plain", "windows", "powershell", "typed"],
)
def test_a_file_works_as_people_save_it(tmp_path, content):
    found = load(tmp_path, content)
    assert (found.zmq, found.grace, found.quota_disk, found.limits.nesting) == ("127.0.0.1:1", 5, 2**31, 3)
    assert found.allowed_vendor_urls == ("http://a",)


def test_flags_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    for name, value in {"GRACE": ' "7"\r', "ZMQ": "env:1", "MAX_NESTING": "9", "QUOTA_DISK": " "}.items():
        monkeypatch.setenv(f"RANKLOG_{name}", value)
    found = load(tmp_path, TOML.encode(), zmq="flag:1", http=None)
    assert (found.zmq, found.grace, found.limits.nesting, found.quota_disk) == ("flag:1", 7, 9, 2**31)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("quota_dsk = 1", "quota_dsk is not a setting; did you mean quota_disk?"),
        ("[server]\ngrace = 1", "server is not a setting"),
        ("grace = 'soon'", "grace in .*ranklog.toml is 'soon'"),
        ("quota_disk = '1,000 GiB'", "such as 100 GiB"),
        ("max_nesting = -1", "max_nesting in .*toml is -1"),
        ("zmq = 127.0.0.1:1", "is not TOML.*line 1"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, words):
    with pytest.raises(RanklogError, match=words):
        load(tmp_path, content.encode())


def test_the_shipped_file_loads_and_the_docs_name_every_setting(tmp_path):
    assert settings.load(Home(tmp_path), ROOT / "deploy/ranklog.toml").quota_disk == 100 * 2**30
    manual = "".join(path.read_text().lower() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in settings.NAMES if name.removeprefix("max_") not in manual] == []


@pytest.mark.heavy
def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    plugin = shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode
    if not plugin and not shutil.which("docker-compose"):
        pytest.skip("Docker Compose is not installed")
    command = ["docker", "compose"] if plugin else ["docker-compose"]
    arguments = ["--env-file", ".env.example", "--profile", "demo", "--profile", "mlflow", "config", "--format", "json"]
    services = json.loads(subprocess.check_output([*command, *arguments], cwd=ROOT))["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"] * 3
    assert all((ROOT / service["build"]["dockerfile"]).is_file() for service in services.values())
    assert [name for name, service in services.items() if "WANDB_API_KEY" in service.get("environment", ())] == [
        "sidecar"
    ]

"""The vendor's run describes the job, and not the daemon."""

import getpass
import json
import platform
import socket

import pytest

from ranklog._capture import host_load
from ranklog_sidecar.store import Store
from tests.support.lab import WANDB_KEY, eventually, only
from tests.support.repository import make_repository

TALK = """
    import logging
    logging.basicConfig(format="%(message)s")
    run = ranklog.init()
    print(f"hello from {run.rank}")
    logging.warning("careful")
    print("10%\\r50%\\r100%")
    print("key", os.environ["WANDB_API_KEY"][:int(os.environ.get("LEAK", 0))])
    wait_for("end")
    print("no newline", end="")
"""


@pytest.fixture
def commit(lab):
    return make_repository(lab, "https://ana:hunter2@example.invalid/repo.git")


def test_command_code_console_and_load_arrive_labelled_and_masked(lab, wandb, comet, commit):
    script, host = lab.script(TALK), socket.gethostname()
    arguments = ["--lr", "0.1", "--hf-token", "hunter2"]
    env = {"WORLD_SIZE": 2, "RANKLOG_RUN_ID": "job", "RANKLOG_CAPTURE": None, "LEAK": 40}
    env["COMET_AUTO_LOG_ENV_DETAILS"] = None  # Comet's SDK runs only in the exporter, which sets it for itself
    ranks = [lab.python(script, *arguments, RANK=rank, **env) for rank in range(2)]
    eventually(lambda: comet.experiments and only(comet.experiments).series(f"{host}.sys.ram.used"))
    lab.touch("end")
    assert "hello from 1" in ranks[1].wait().stdout
    lab.wait()

    run, experiment = only(wandb.runs), only(comet.experiments)
    facts = json.loads(run.files["wandb-metadata.json"])
    assert (facts["program"], facts["args"]) == (str(script), ["--lr", "0.1", "--hf-token", "***"])
    assert (facts["host"], facts["username"], facts["python"]) == (host, getpass.getuser(), platform.python_version())
    assert facts["git"] == {"commit": commit, "remote": "https://***@example.invalid/repo.git"}
    assert (run.fields["commit"], run.fields["host"]) == (commit, host)
    assert b"msgspec==" in run.files["requirements.txt"]
    details = {name: value for _, body in experiment.writes for name, value in body.items()}
    assert (details["command"][0], details["hostname"], details["parent"]) == (str(script), host, commit)

    comet_lines = [line["output"] for _, body in experiment.writes for line in body.get("outputLines", ())]
    for lines in (run.lines("output.log"), comet_lines):
        for rank in range(2):
            said = sorted(line.partition(f"[rank {rank}] ")[2].strip() for line in lines if f"[rank {rank}]" in line)
            assert said == sorted([f"hello from {rank}", "careful", "100%", "key ***", "no newline"])
    everything = str([run.fields, run.streams, run.files, experiment])
    assert ("hunter2" in everything, WANDB_KEY in everything, "export.process" in everything) == (False, False, False)

    events = [json.loads(line) for line in run.lines("wandb-events.jsonl")]
    times = [event["_timestamp"] for event in events if 0 < event["system.memory_percent"] < 100]
    assert len(times) == len(experiment.series(f"{host}.sys.ram.used")) > 0


def test_a_node_is_sampled_by_one_rank_only(lab):
    source = """
        ranklog._capture.system._FIRST_AFTER = ranklog._capture.system._EVERY = 0.05
        ranklog.init()
        wait_for("end")
    """
    lab.ranks(source, 3, RANKLOG_CAPTURE="system")
    eventually(lambda: len(lab.peek("job").get("ranks", ())) == 3)

    def notes():
        with only(Store(lab.home).visible_to()).reading() as journal:
            return journal.observations_after(0, 1000)

    already = len(notes())
    eventually(lambda: len(notes()) > already + 20)
    assert len({note.rank for note in notes()}) == 1


def test_all_of_it_can_be_switched_off(lab, wandb, comet, commit):
    lab.touch("end")
    lab.python(TALK, RANKLOG_CAPTURE="none").wait()
    lab.wait()
    run = only(wandb.runs)
    everything = str([run.fields, run.streams, run.files, only(comet.experiments)])
    assert [text for text in ("hello", commit, "script0", "msgspec", "ranklog_sidecar") if text in everything] == []
    assert (run.fields["host"], lab.show()["environment"]) == ("unknown", {})


def test_console_output_has_a_limit(lab):
    lab.python("ranklog.init(id='r')\nfor n in range(100): print('x' * 1000)", RANKLOG_MAX_CONSOLE_BYTES=10_500).wait()
    assert lab.show("r")["dropped"] == {"console_lines": 90}


def test_each_drives_traffic_is_counted_once(monkeypatch):
    """In a container the root is on no drive, and a dataset seldom lies on the root's."""
    drives = "nvme0c0n1", "nvme0n1", "sda"
    names, real = (*drives, "sda1", "md0", "loop0"), host_load._lines
    sectors = [0]

    def lines(path):
        return [["8", "0", name, *7 * [str(sectors[0])]] for name in names] if "diskstats" in path else real(path)

    monkeypatch.setattr(host_load, "_lines", lines)
    monkeypatch.setattr(host_load.os.path, "exists", {f"/sys/block/{name}/device" for name in drives}.__contains__)
    (load := host_load.HostLoad()).read()
    sectors[0] = 2
    read = {name: value for name, value in load.read().items() if name.endswith("read_bytes")}
    host_load._is_a_drive.cache_clear()
    assert read == {"disk.nvme0n1.read_bytes": 1024, "disk.sda.read_bytes": 1024}

"""The real pynvml, on a stand-in for NVIDIA's library."""

import json

import pytest

from ranklog_sidecar.store import Store
from tests.support import native
from tests.support.lab import eventually, only

pytestmark = pytest.mark.heavy

RANK = """
    ranklog._capture.gpus._THROTTLED_FOR = 0.0
    ranklog._capture.system._FIRST_AFTER = ranklog._capture.system._FAULTS_EVERY = 0.05
    run = ranklog.init()
    wait_for("end")
    assert run.rank == 0, "unspecified launch failure"
"""


@pytest.fixture
def ranks(lab):
    library = native.build("nvml", lab.path / "libnvidia-ml.so.1")
    jobs = lab.ranks(RANK, 2, LD_LIBRARY_PATH=library.parent, RANKLOG_CAPTURE=None)
    eventually(lambda: [len(rank["gpus"]) for rank in lab.peek("job").get("ranks", ())] == [1, 1])
    return jobs


def active(lab):
    return sorted(alert["message"].split(" ", 7)[-1] for alert in lab.peek("job")["alerts"] if alert["active"])


def test_each_rank_reports_its_own_gpu_and_nobody_elses(lab, ranks):
    def gpus_with_figures():
        with only(Store(lab.home).own()).reading() as journal:
            found = journal.observations_after(0, 100)
        return {
            (each.rank, name, value)
            for each in found
            for name, value in each.record.data.items()
            if name.endswith(".percent")
        }

    assert [rank["gpus"][0]["uuid"] for rank in lab.peek("job")["ranks"]] == ["GPU-2", "GPU-1"]
    eventually(lambda: gpus_with_figures() == {(0, "gpu.2.percent", 92), (1, "gpu.1.percent", 91)})
    assert active(lab) == []


def test_a_gpus_faults_are_alerts_and_stand_beside_the_rank_that_fails(lab, ranks):
    for fault in ("xid0", "hot1"):
        lab.touch(fault)
    eventually(lambda: active(lab) == ["is throttled, at 91 °C"])
    (lab.work / "hot1").unlink()
    for fault in ("xid1", "ecc1"):
        lab.touch(fault)
    eventually(lambda: active(lab) == ["has had 2 uncorrected ECC errors", "has reported Xid 48"])
    lab.touch("lost1")
    eventually(lambda: "has fallen off the bus" in active(lab))
    assert {(alert["kind"], alert["rank"]) for alert in lab.peek("job")["alerts"]} == {("gpu", 1)}

    lab.touch("end")
    ranks[1].wait(1)
    why = json.loads(lab.read("why", "job", "--json"))
    assert "unspecified launch failure; its GPU has " in why["cause"]
    assert ("has fallen off the bus" in why["cause"], why["others"]) == (True, [])
    assert "Its GPU: Stand-in, number 1, GPU-1.\nIts memory: " in lab.read("why", "job")


def test_doctor_says_what_it_finds_of_the_gpus(lab):
    report = lab.cli("doctor", "--gpu", code=None, CUDA_VISIBLE_DEVICES="").stdout
    assert [line.split()[:2] for line in report.splitlines()][-2:] == [["FAIL", "gpu"], ["FAIL", "nvml"]]
    assert "sees no GPU" in report


def test_doctor_passes_on_a_real_gpu(lab):
    job = lab.cli("doctor", "--gpu", code=None)
    if "sees no GPU" in job.stdout:
        pytest.skip("there is no GPU")
    assert job.process.returncode == 0, job.stdout

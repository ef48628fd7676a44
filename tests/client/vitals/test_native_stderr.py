"""What C++ writes to descriptor 2."""

import json
import subprocess
import sys

import pytest

from tests.support import native
from tests.support.lab import RANKLOG, eventually, only

TIMES_OUT = """
    import ctypes
    rank = int(os.environ["RANK"])
    watchdog = ctypes.CDLL("./watchdog.so")
    watchdog.start(rank, 100)
    touch(f"began{rank}")
    for other in range(3):
        wait_for(f"began{other}")
    if rank != 1:
        watchdog.enter(41)
    wait_for("end")
"""


def through_a_pipe(lab, source):
    """One rank under `ranklog run`, whose stderr the test reads."""
    command = *RANKLOG, "run", "--", "env", "RANK=0", "WORLD_SIZE=1", sys.executable, lab.unchanged(source)
    return subprocess.Popen(command, cwd=lab.work, env=lab.env, stderr=subprocess.PIPE, text=True)


@pytest.mark.heavy
def test_the_watchdogs_time_out_is_laid_on_the_absent_rank_though_all_write_to_one_file(lab):
    native.build("watchdog", lab.work / "watchdog.so")
    job = lab.wrapped_ranks(TIMES_OUT, 3, RANKLOG_RUN_ID="job")
    eventually(lambda: [run["cause"] for run in lab.runs() if "ranks 0 and 2" in (run["cause"] or "")])
    lab.touch("end")
    job.wait(134)
    why = json.loads(lab.read("why", "job", "--json"))
    cause = "rank 1 never came, and ranks 0 and 2 timed out in all_reduce #41 after 100 ms"
    assert (why["cause"], why["ranks"]) == (cause, [1])
    assert ("Watchdog caught" in why["stderr"], "frame #" in why["stderr"]) == (True, False)


def test_a_pipe_gets_all_and_the_run_keeps_the_end_masked(lab):
    source = """
        for line in range(20_000):
            os.write(2, f"line {line:050}\\n".encode())
        os.write(2, b"CUDA error: device-side assert triggered; see https://ana:s3cr3t-word@wiki\\n")
        time.sleep(0.5)
        os.abort()
    """
    passed_on = through_a_pipe(lab, source).communicate()[1].splitlines()
    assert passed_on[:20_000] == [f"line {line:050}" for line in range(20_000)]
    kept = json.loads(lab.read("why", only(lab.runs())["id"], "--json"))["stderr"].splitlines()
    assert kept[-2:] == [passed_on[19_999], passed_on[20_000].replace("ana:s3cr3t-word", "***")]
    assert (lab.processes("stderr_relay"), lab.files_holding("s3cr3t-word")) == ([], [only(lab.work.glob("*.py"))])


def test_a_job_whose_relay_is_killed_neither_blocks_nor_loses_a_line(lab):
    source = """
        import subprocess
        child = subprocess.Popen(["sh", "-c", "read go; seq 100000 >&2"], stdin=subprocess.PIPE)
        touch("began")
        wait_for("killed")
        child.communicate(b"go\\n")
        os.write(2, b"own\\n" * 100_000)
    """
    job = through_a_pipe(lab, source)
    lab.wait_for("began")
    only(lab.processes("stderr_relay")).kill()
    eventually(lambda: not lab.processes("stderr_relay"))
    lab.touch("killed")
    said = job.communicate()[1]
    numbers = "".join(f"{number}\n" for number in range(1, 100_001))
    assert (job.returncode, said.count("own\n"), said.replace("own\n", "").startswith(numbers)) == (0, 100_000, True)

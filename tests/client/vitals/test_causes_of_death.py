import json
import signal

import pytest

from ranklog._link import orphans
from ranklog._spool.reading import Spool
from ranklog._vitals import memory
from tests.support.lab import eventually

DIES = """
    import ctypes
    run = ranklog.init(id="job")
    held = bytearray(b"x") * 2**27
    print("reading shard 7")
    wait_for("go")
    def decode(): {}
    decode()
"""


def why(lab, blow, **env):
    job = lab.python(DIES.format(blow), **env)
    eventually(lambda: any((s.last_status().memory or [0])[0] > 2**27 for s in Spool.all_in(lab.home)))
    lab.touch("go")
    job.wait(None)
    lab.wait()
    return json.loads(lab.read("why", "job", "--json"))


@pytest.mark.parametrize(
    ("blow", "cause", "has_stack"),
    [
        ("ctypes.string_at(0)", "crashed: Segmentation fault", True),
        ("os.kill(os.getpid(), signal.SIGKILL)", "vanished: a signal, the out-of-memory killer or os._exit", False),
        ("raise ValueError('bad shard')", "ValueError: bad shard", True),
    ],
)
def test_why_tells_how_a_rank_died_with_its_last_output_and_memory(lab, blow, cause, has_stack):
    answer = why(lab, blow)
    assert (answer["cause"].endswith(cause), "in decode" in answer["stack"]) == (True, has_stack)
    assert [line["text"] for line in answer["output"]] == ["reading shard 7"]
    assert int(answer["memory"].partition(" MiB in the process")[0]) > 128


def test_a_rank_that_vanishes_as_the_kernel_counts_an_oom_kill_is_said_to(lab, monkeypatch):
    """A real kill needs a control group, so here the kernel's count moves on by itself."""
    job = lab.python("ranklog.init(id='job')\nsignal.pause()", RANKLOG_ADDRESS="http://127.0.0.1:9", RANKLOG_TOKEN="t")
    spool = eventually(lambda: next((s for s in Spool.all_in(lab.home) if s.last_status().memory), None))
    job.process.send_signal(signal.SIGSTOP)
    status, count = spool.last_status(), memory.oom_kills()
    assert orphans._cause_of_death(spool, spool.header(), status) == ""
    monkeypatch.setattr(memory, "oom_kills", lambda: count + 1)
    assert orphans._cause_of_death(spool, spool.header(), status).endswith("out-of-memory killer struck on its host")


def test_a_script_keeps_its_own_faulthandler_and_a_forked_child_writes_nothing_for_its_parent(lab):
    own = lab.python("import faulthandler\nfaulthandler.enable()\nranklog.init(id='own')\nos.abort()").wait(
        -signal.SIGABRT
    )
    assert "Fatal Python error: Aborted" in own.stderr
    lab.python("ranklog.init(id='job')\nos.wait() if os.fork() else os.abort()\nos._exit(1)").wait(1)
    lab.wait()
    assert "vanished: a signal" in lab.show("job")["cause"]


def test_sigabrt_from_outside_still_ends_a_rank_whose_aborts_are_held(lab):
    job = lab.python("""
        import torch.distributed as dist
        from ranklog._vitals import crashes
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        ranklog.init(id="job")
        while not crashes._holds:
            time.sleep(0.01)
        touch("ready")
        while True:
            time.sleep(1)
    """)
    lab.wait_for("ready")
    job.process.send_signal(signal.SIGABRT)
    job.wait(-signal.SIGABRT)
    assert lab.show()["cause"].endswith("crashed: Aborted")


def test_why_says_so_when_nothing_is_wrong(lab):
    lab.python("ranklog.init(id='job')").wait()
    assert lab.read("why", "job").endswith("1 attempt\nNothing is known to be wrong.\n")

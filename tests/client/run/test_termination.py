"""SIGTERM in a process that Slurm has started. tests/client/launch/test_slurm.py has the scheduler send it."""

import signal

from tests.support.lab import only

IN_A_JOB = {"SLURM_JOB_ID": 7, "SLURMD_NODENAME": "n1", "PATH": ""}


def test_a_rank_that_is_stuck_in_c_code_still_dies_of_it_once_its_run_is_published(lab):
    source = """
        import ctypes
        ranklog.init(world_size=1).log({"x": 1})
        report(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
        mutex = ctypes.create_string_buffer(64)
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
        touch("stuck")
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
    """
    job = lab.python(source, **IN_A_JOB)
    lab.wait_for("stuck")
    job.process.terminate()
    assert job.wait(-signal.SIGTERM).reports == [True]
    lab.close()
    shown = lab.show(RANKLOG_HOME=lab.path / "login")
    assert (shown["state"], shown["summary"]) == ("crashed", {"x": 1})


def test_a_forked_worker_dies_of_it_alone_and_a_later_handler_has_it_to_itself(lab):
    source = """
        run = ranklog.init()
        if (child := os.fork()) == 0:
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        report(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.signal(signal.SIGTERM, lambda *_: report("handled"))
        signal.raise_signal(signal.SIGTERM)
        run.flush(200)
    """
    assert lab.python(source, **IN_A_JOB).wait().reports == [-signal.SIGTERM, "handled"]
    assert only(lab.runs())["state"] == "finished"


def test_a_run_that_its_vendor_does_not_have_yet_is_left_with_the_command_that_sends_it(lab, wandb):
    wandb.deleted.add("r")
    job = lab.python("ranklog.init(id='r').flush(200)\ntouch('up')\ntime.sleep(1000)", **IN_A_JOB)
    lab.wait_for("up")
    job.process.terminate()
    assert "run on the login node: ranklog sync r" in job.wait(-signal.SIGTERM).stderr

"""A job under `ranklog run` hears the signals that it hears with no wrapper."""

import os
import shutil
import signal
import sys

import psutil
import pytest

from tests.support.lab import RANKLOG, eventually, is_alive, only

# It reports each signal by its name. Real-time ones queue up, so none of those can hide behind another.
LISTEN = """
    if "leave" in sys.argv:
        os.setpgid(0, 0)
    names = {getattr(signal, name): name for name in ("SIGUSR1", "SIGINT", "SIGXCPU", "SIGRTMIN", "SIGUSR2")}
    signal.pthread_sigmask(signal.SIG_BLOCK, names)
    touch("ready")
    while (number := signal.sigwait(names)) != signal.SIGUSR2:
        with open("heard", "a") as file:
            print(names[number], file=file)
"""
WRAPPER = *RANKLOG, "run", "--"
SIGNALS = signal.SIGUSR1, signal.SIGINT, signal.SIGXCPU, signal.SIGRTMIN


def heard(lab):
    return (lab.work / "heard").read_text().split() if (lab.work / "heard").exists() else []


def end_through_the_wrapper(lab):
    """It passes this on after all earlier signals."""
    job = only([process for process in lab.processes("script0.py") if process.cmdline()[1].endswith("script0.py")])
    job.parent().send_signal(signal.SIGUSR2)


def to_all(pid, number):
    """As systemd signals a unit: its main process, and then each of the others."""
    main = psutil.Process(pid)
    for process in [main, *(child for child in main.children() if "ranklog_sidecar" not in str(child.cmdline()))]:
        process.send_signal(number)


@pytest.mark.parametrize("job", ["stay", "leave"])
def test_each_signal_is_heard_once_whomever_it_was_sent_to(lab, job):
    wrapper = lab.start("setsid", *WRAPPER, sys.executable, lab.script(LISTEN), job)
    lab.wait_for("ready")
    sent = []
    for send in (os.killpg, os.kill, to_all, os.kill):
        for number in SIGNALS:
            send(wrapper.process.pid, number)
            sent.append(number.name)
            eventually(lambda: len(heard(lab)) >= len(sent))
    end_through_the_wrapper(lab)
    wrapper.wait()
    assert heard(lab) == sent


def test_the_job_inherits_ignored_signals_and_open_descriptors_and_nothing_is_left_of_the_wrapper(lab):
    script = lab.script("""
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        report([signal.getsignal(signal.SIGHUP) is signal.SIG_IGN, list(blocked), sorted(os.listdir("/dev/fd"))])
    """)
    bare, wrapped = (
        lab.start("sh", "-c", 'exec nohup "$@" 7</dev/null', "sh", *prefix, sys.executable, script).wait().reports
        for prefix in ((), WRAPPER)
    )
    assert wrapped == bare == [[True, [], ["0", "1", "2", "3", "7"]]]
    assert lab.processes(script.name) == []


def test_slurms_signal_is_heard_once(lab, slurm):
    job = slurm.sbatch(f"srun ranklog run -- python {lab.script(LISTEN)}")
    lab.wait_for("ready")
    daemon = only(lab.processes("ranklog_sidecar.private"))
    for count in (1, 2, 3):
        slurm.ask("scancel", "--signal=USR1", job)
        eventually(lambda count=count: len(heard(lab)) >= count)
    assert is_alive(daemon)
    end_through_the_wrapper(lab)
    slurm.await_jobs()
    assert heard(lab) == ["SIGUSR1"] * 3


@pytest.mark.heavy
@pytest.mark.parametrize("mpirun", ["mpirun.openmpi", "mpirun.mpich"])
def test_mpiruns_signal_is_heard_once(lab, mpirun):
    if not shutil.which(mpirun):
        pytest.skip(f"this needs {mpirun}")
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    job = lab.start(mpirun, "-np", 1, *WRAPPER, sys.executable, lab.script(LISTEN), **as_root)
    lab.wait_for("ready")
    job.process.send_signal(signal.SIGUSR1)
    eventually(lambda: heard(lab))
    end_through_the_wrapper(lab)
    job.wait()
    assert heard(lab) == ["SIGUSR1"]

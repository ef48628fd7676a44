"""A cluster in miniature: a login node and two compute nodes, with a real Slurm and real SSH between them.

Each machine has its own network, host name, processes and /var/tmp. They share the lab's directory, and so the home.
"""

import ctypes
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ranklog_sidecar.store import Copy
from tests.support.lab import RANKLOG, eventually, is_alive, only

ADDRESSES = {"login": "10.77.0.1", "n1": "10.77.0.11", "n2": "10.77.0.12"}
NODES = "n1", "n2"
_PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin", "/sbin"])

# A rank that waits for its peers, as one with a collective does.
RANK = """
    run = ranklog.init(name=sys.argv[-1])
    for step in range(3):
        run.log({"x": step + 2 * run.rank}, step=step)
    assert run.flush(200)
    touch(f"{run.id}-{run.rank}")
    for rank in range(run.world_size):
        wait_for(f"{run.id}-{rank}")
"""

# A state directory that cannot be written sends ranklog to /var/tmp, as one on NFS does.
_BOOT = """
set -e
hostname "$1"
mkdir -p "$2/$1" ~/.local/state
mount --bind "$2/$1" /var/tmp
mount --bind "$2/hosts" /etc/hosts
mount -t tmpfs -o ro none ~/.local/state
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/munge
ip link set lo up
echo up
while :; do sleep 1000 & wait; done
"""

# Real clusters keep a step's processes in a cgroup, which no daemon can leave. Adopting its orphans has that effect.
_STEP_DAEMON = """#!{python} -IS
import ctypes, os, sys
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
os.execv({real!r}, [{real!r}, *sys.argv[1:]])
"""

# And there, Slurm signals only a step's tasks, and not srun. This Slurm spares what has its step daemon's name.
_SRUN = """#!/bin/bash
exec -a srun {directory}/slurmstepd "$@"
"""

_SLURM = """
ClusterName=test
SlurmctldHost=login
StateSaveLocation=/var/tmp/slurm
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
AuthInfo=cred_expire=10
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=60
MessageTimeout=60
MailProg=/bin/true
NodeName=n1,n2 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""


def means(ranks):
    """The rows that RANK leaves."""
    return [(step, step + ranks - 1, ranks) for step in range(3)]


class Cluster:
    def __init__(self, lab):
        self.lab = lab
        self.directory = lab.path / "cluster"
        self.directory.mkdir()
        self.shared = lab.path / "user" / ".ranklog"
        self._first_processes = {}
        self.require("ip", "nsenter")
        if subprocess.run(["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "true"]).returncode:
            pytest.skip("a cluster needs root, for its namespaces")
        for name in [name for name in lab.env if name.startswith("RANKLOG_")]:
            del lab.env[name]
        lab.env |= {
            "RAY_USAGE_STATS_ENABLED": "0",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        lab.env |= {"PATH": f"{self.directory}/bin:{_PATH}", "GLOO_SOCKET_IFNAME": "eth0"}
        self._write("hosts", "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items()))
        self._boot("login")
        self._shell("login", f"ip link add eth0 type bridge && {self._connect('login')}")
        for node in NODES:
            self.boot(node)

    def boot(self, node):
        pid, cable = self._boot(node), f"to-{len(self.lab.jobs)}"
        login = self._first_processes["login"].pid
        add = f"ip link add {cable} master eth0 up type veth peer name eth0 netns {pid}"
        self.lab.start("nsenter", f"--target={login}", "--net", *add.split()).wait()
        self._shell(node, self._connect(node))

    def lose(self, node):
        """Its power is cut, and its disk wiped."""
        first = self._first_processes.pop(node)
        first.kill()
        eventually(lambda: not is_alive(first))
        shutil.rmtree(self.directory / node)

    def start(self, machine, *command, **env):
        pid = self._first_processes[machine].pid
        enter = "nsenter", f"--target={pid}", "--net", "--uts", "--mount", "--pid", f"--wdns={self.lab.work}"
        return self.lab.start(*enter, *command, **env)

    def ask(self, *command):
        return self.start("login", *command).wait().stdout.strip()

    def ranklog(self, *args, on="login", code=0, **env):
        return self.start(on, *RANKLOG, *args, **env).wait(code)

    def runs(self):
        return json.loads(self.ranklog("runs", "--json").stdout)

    def show(self, run):
        return json.loads(self.ranklog("show", run, "--json").stdout)

    def history(self, run, *options):
        rows = map(json.loads, self.ranklog("history", run, *options).stdout.splitlines())
        return [(row["step"], row["value"], row["n"]) for row in rows]

    def outcomes(self):
        return {run["name"]: (run["state"], self.history(run["id"])) for run in self.runs()}

    def published_rows(self):
        return sum(Copy(path.parent).sealed_state().counts.entries for path in self.shared.glob("runs/*/*/journal.db"))

    def inside(self, machine, function):
        """Call it in that machine's network. A socket stays in the network in which it was made."""

        def call():
            with open(f"/proc/{self._first_processes[machine].pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return function()

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(call).result()

    def give_own_home(self, node):
        self._shell(node, "mount -t tmpfs none ~")

    def journals_on(self, machine):
        return list((self.directory / machine).glob("ranklog-*/runs/*/*/journal.db"))

    def start_slurm(self):
        self.require("slurmctld", "slurmd", "srun", "munged")
        self.lab.env["SLURM_CONF"] = str(self._write("slurm.conf", _SLURM.format(directory=self.directory)))
        real = shutil.which("slurmstepd", path=_PATH)
        self._write("bin/step-daemon", _STEP_DAEMON.format(python=sys.executable, real=real))
        (self.directory / "slurmstepd").symlink_to(shutil.which("srun", path=_PATH))
        self._write("bin/srun", _SRUN.format(directory=self.directory))
        self._write("munge.key", os.urandom(64).hex()).chmod(0o600)
        self._shell("login", f"{self._munge} && slurmctld")
        for node in NODES:
            self.start_slurmd(node)
        eventually(lambda: self.ask("sinfo", "-h", "-p", "all", "-t", "idle", "-o", "%D") == "2")
        return self

    def start_slurmd(self, node):
        self._shell(node, f"{self._munge} && slurmd -d {self.directory}/bin/step-daemon")

    def sbatch(self, script, *options, **env):
        """Return the job's id. Its output goes to job.out."""
        command = "sbatch", "--parsable", "--output=job.out", "--open-mode=append", *options
        file = self._write(f"job{len(self.lab.jobs)}.sh", f"#!/bin/bash\n{script}\n")
        return self.start("login", *command, file, **env).wait().stdout.strip()

    def release(self, job, *changes):
        """Slurm holds a requeued job back for a while."""
        eventually(lambda: self.ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
        self.ask("scontrol", "update", f"jobid={job}", *changes, "starttime=now")

    def await_jobs(self):
        eventually(lambda: not self.ask("squeue", "-h"))
        return (self.lab.work / "job.out").read_text()

    def start_ssh(self):
        self.require("sshd", "ssh", "ssh-keygen")
        key = self.directory / "key"
        self.lab.start("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).wait()
        options = f"-F /dev/null -i {key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
        self._write("bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh", path=_PATH)} {options} "$@"\n')
        kept = ("HOME", "PATH", "PYTHON", "WANDB_", "COMET_", "GLOO_", "OMP_")
        profile = " ".join(f'"{name}={value}"' for name, value in self.lab.env.items() if name.startswith(kept))
        config = f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nSetEnv {profile}\n"
        for node in NODES:
            self.start(node, shutil.which("sshd", path=_PATH), "-f", self._write("sshd.conf", config)).wait()
        return self

    @property
    def _munge(self):
        files = "--seed-file /run/munge/seed --log-file /run/munge/log"
        return f"munged --force --key-file {self.directory}/munge.key {files} 2>/dev/null"

    def _boot(self, name):
        spaces = "--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"
        job = self.lab.start("unshare", *spaces, "bash", "-c", _BOOT, "boot", name, self.directory)
        eventually(lambda: job.stdout or job.process.poll() is not None)
        assert job.stdout == "up\n", job.stderr
        self._first_processes[name] = only(psutil.Process(job.process.pid).children())
        return self._first_processes[name].pid

    def _connect(self, name):
        return f"ip address add {ADDRESSES[name]}/24 dev eth0 && ip link set eth0 up"

    def _shell(self, machine, line):
        self.start(machine, "sh", "-c", line).wait()

    def _write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def require(self, *programs):
        if missing := [program for program in programs if not shutil.which(program, path=_PATH)]:
            pytest.skip(f"this needs {shlex.join(missing)}")

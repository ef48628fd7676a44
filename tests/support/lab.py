"""A machine in miniature: a home, an environment, and real processes that end with the test."""

import contextlib
import fnmatch
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import psutil
from typer.testing import CliRunner

from ranklog._backends.installed import AUTOMATIC
from ranklog._base.home import Home
from ranklog._contract.queries import ShowRun
from ranklog_sidecar import cli
from ranklog_sidecar.model.jsonable import plain
from ranklog_sidecar.read import reader
from ranklog_sidecar.serve import lockfile
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import LOCAL, Accounts

WANDB_KEY = "5eed" * 10
COMET_KEY = "cometkeycometkeycometkey1"
FOREIGN = (
    "RANKLOG_",
    "WANDB_",
    "COMET_",
    "MLFLOW_",
    "SLURM",
    "OMPI_",
    "PMI",
    "TORCHELASTIC_",
    "NETRC",
    "XDG_STATE_HOME",
    "KUBERNETES_",
)
QUIET = {name: value for backend in AUTOMATIC.values() for name, value in backend.environment.items()}
QUIET |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
PATIENCE = float(os.environ.get("TEST_PATIENCE", 300))  # only a failing test ever waits this long
# In a container, a job waits at its exit for its backends, unless `ranklog run` does that for it.
NO_EXIT_WAIT = {"RANKLOG_SUPERVISED": "1"}
RANKLOG = [sys.executable, "-m", "ranklog_sidecar"]

# What every test script may use without importing it.
PRELUDE = """\
import json, os, signal, sys, time
import ranklog
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
def touch(name):
    open(name, "w").close()
def report(value):
    os.write(1, (json.dumps(value) + "\\n").encode())
"""


def source_of(name):
    return (Path(__file__).parents[1] / "scripts" / f"{name}.py").read_text()


def eventually(check, timeout=PATIENCE):
    """Return the first true result."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if result := check():
            return result
        assert began < deadline, f"still {result!r} after {timeout} s"
        time.sleep(min(1.0, max(0.05, 3 * (time.monotonic() - began))))  # a costly check must not starve the job


def _may_hold_files(process):
    """A killed process loses its environment first, and its ports and locks only with its last thread."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def under(folder, pattern):
    """As `rglob`, which raises if an exporter removes a folder meanwhile."""
    return [
        Path(top, name) for top, folders, files in os.walk(folder) for name in fnmatch.filter(folders + files, pattern)
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def only(items):
    (item,) = items.values() if isinstance(items, dict) else items
    return item


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    """A process whose output goes to files, so that it never blocks and nothing it leaves holds a pipe."""

    def __init__(self, command, directory, number, env):
        self._out, self._err = directory / f"{number}.out", directory / f"{number}.err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                command, cwd=directory.parent / "work", env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def reports(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    def wait(self, code=0, timeout=1.5 * PATIENCE):
        """`code` None takes any."""
        actual = self.process.wait(timeout)
        assert code in (None, actual), f"exit code {actual}\n{self.stderr[-6000:]}"
        return self


class Lab:
    def __init__(self, path):
        self.path = path
        self.work = path / "work"
        self.home = Home(path / "home")
        for name in ("work", "output", "user"):
            (path / name).mkdir(parents=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN) and "proxy" not in k.lower()}
        self.env |= QUIET | {
            "HOME": str(path / "user"),
            "RANKLOG_HOME": str(self.home.path),
            "RANKLOG_GRACE": "3",
            "RANKLOG_CAPTURE": "-system",  # its samples come by the clock; it has its own tests
            "WANDB_BASE_URL": "http://127.0.0.1:9",
            "COMET_URL_OVERRIDE": "http://127.0.0.1:9/clientlib/",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "PYTHON_TEST_LAB": str(path),  # marks our processes; exporters keep PYTHON* variables
        }
        self.jobs = []

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.close()
        daemons = [path for path in under(self.path, "*.log") if path.parent.name == "control"]
        exporters = [path for path in under(self.path, "log") if path.match("runs/*/*/*/log")]
        for log in [*daemons, *exporters, *self.work.glob("job.out")]:
            print(f"--- {log}\n{log.read_text(errors='replace')[-3000:]}", file=sys.stderr)  # shown after a failure

    def close(self):
        while found := self.processes():
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            deadline = time.monotonic() + PATIENCE
            while any(map(_may_hold_files, found)) and time.monotonic() < deadline:
                time.sleep(0.01)
        for job in self.jobs:
            job.process.wait()

    def processes(self, containing=""):
        """Every live process that this lab started, directly or not."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                ours = process.environ().get("PYTHON_TEST_LAB") == str(self.path)
                if ours and containing in " ".join(process.cmdline()) and is_alive(process):
                    found.append(process)
        return found

    def exporters(self):
        """Those that were forked have their template's command line, but not its working directory."""
        found = []
        for process in self.processes("ranklog_sidecar.export."):
            with contextlib.suppress(psutil.Error):
                if process.cmdline()[2].endswith((".process", ".template")) and process.cwd() != "/":
                    found.append(process)
        return found

    # Starting things. A variable set to None is removed.

    def start(self, *command, **env):
        variables = self._variables(env)
        self.jobs.append(Job(list(map(str, command)), self.path / "output", len(self.jobs), variables))
        return self.jobs[-1]

    def script(self, source, prelude=PRELUDE):
        path = self.work / f"script{len(list(self.work.glob('script*.py')))}.py"
        path.write_text(prelude + textwrap.dedent(source))
        return path

    def unchanged(self, source):
        """A script with no line that names ranklog."""
        assert "ranklog" not in source
        return self.script(source, PRELUDE.replace("import ranklog\n", ""))

    def intercepted(self, source, *args, ranks=None, **env):
        script = source if isinstance(source, Path) else self.unchanged(source)
        command = self.torchrun_command(script, ranks) if ranks else [sys.executable, script]
        return self.start(
            *RANKLOG, "run", "--intercept", "--", *command, *args, **{"RANKLOG_EXIT_WAIT": PATIENCE} | env
        )

    def wrapped_ranks(self, source, count, *options, **env):
        """Ranks that a shell starts under `ranklog run`. Its exit code is that of the last to fail."""
        script = source if isinstance(source, Path) else self.unchanged(source)
        starts = "".join(f'RANK={rank} WORLD_SIZE={count} "$@" & jobs="$jobs $!"; ' for rank in range(count))
        shell = f"{starts} for job in $jobs; do wait $job || code=$?; done; exit $code"
        return self.start(*RANKLOG, "run", *options, "--", "sh", "-c", shell, "sh", sys.executable, script, **env)

    def python(self, source, *args, **env):
        return self.start(sys.executable, self._as_script(source), *args, **env)

    def torchrun_command(self, source, ranks, *options):
        options = options or ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        return [*launcher, *options, self._as_script(source)]

    def torchrun(self, source, ranks, *options, **env):
        return self.start(*self.torchrun_command(source, ranks, *options), **env)

    def ranks(self, source, count, id="job", **env):
        """Ranks started by hand: quicker than torchrun, and one's death leaves the others alone."""
        script = self._as_script(source)
        return [self.python(script, RANK=rank, WORLD_SIZE=count, RANKLOG_RUN_ID=id, **env) for rank in range(count)]

    def cli(self, *args, code=0, **env):
        return self.start(*RANKLOG, *args, **env).wait(code)

    def serve(self, *args, **env):
        job = self.start(*RANKLOG, "serve", *args, **env)
        eventually(lambda: "listening on" in job.stderr or job.process.poll() is not None)
        assert job.process.poll() is None, job.stderr
        return job

    def listen(self, transport, user="ana", **env):
        """Start a standing daemon, and return the variables that lead a job to it."""
        self.serve(*{"ipc": [], "tcp": ["--zmq", "127.0.0.1:0"], "http": ["--http", "127.0.0.1:0"]}[transport], **env)
        return {"RANKLOG_ADDRESS": self.daemon().addresses[0], "RANKLOG_TOKEN": Accounts(self.home).add(user)}

    def touch(self, name):
        (self.work / name).touch()

    def load(self, name):
        return json.loads((self.work / name).read_text())

    def wait_for(self, *names):
        eventually(lambda: all((self.work / name).exists() for name in names))

    def daemon(self):
        return eventually(lambda: (found := lockfile.holder(self.home)) and found.addresses and found)

    def kill_daemon(self, number=signal.SIGKILL):
        process = psutil.Process(self.daemon().pid)
        process.send_signal(number)
        eventually(lambda: not is_alive(process))

    # Reading. The read commands run in this process, which spares a Python start-up each.

    def wait(self, *run, **env):
        self.read("wait", *run, "--timeout", PATIENCE, **env)

    def read(self, *args, **env):
        with mock.patch.dict(os.environ, self._variables(env), clear=True):
            result = CliRunner().invoke(cli.app, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def runs(self, **env):
        return json.loads(self.read("runs", "--json", **env))

    def show(self, run=None, **env):
        return json.loads(self.read("show", run or only(self.runs(**env))["id"], "--json", **env))

    def history(self, run, *options, **env):
        return [json.loads(line) for line in self.read("history", run, *options, **env).splitlines()]

    def series(self, run, key, *options, **env):
        return [(row["step"], row["value"]) for row in self.history(run, "--key", key, *options, **env)]

    def peek(self, run):
        """`show` for polling: it starts no process and delivers no orphan. Empty until the run exists."""
        store = Store(self.home)
        known = any(directory.id == run for directory in store.visible_to())
        return plain(reader.answer(store, LOCAL, ShowRun(run))) if known else {}

    def backend(self, run, name):
        return self.peek(run).get("backends", {}).get(name, {"error": None, "state": None, "sent": 0})

    def files_holding(self, secret):
        found = []
        for path in under(self.path, "*"):
            with contextlib.suppress(FileNotFoundError):
                if not path.is_symlink() and path.is_file() and secret.encode() in path.read_bytes():
                    found.append(path)
        return found

    def _variables(self, env):
        return {name: str(value) for name, value in (self.env | env).items() if value is not None}

    def _as_script(self, source):
        return source if isinstance(source, Path) else self.script(source)

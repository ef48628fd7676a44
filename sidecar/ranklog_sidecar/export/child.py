"""A process that delivers a run, as the daemon sees it."""

import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ranklog._base import suppress
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination

from . import environment, sdk_processes
from .forking import Forked

SEARCHING = 3
"""The exit code by which an exporter asks to be started again at once."""
STUCK = 4
"""The exit code by which it asks not to be started again until a person has acted."""

_START_TIME = 30.0  # importing an SDK on a busy machine


class Assignment(msgspec.Struct, kw_only=True):
    """What the supervisor tells an exporter, on its standard input: a key must not be in argv."""

    run: str
    backend: BackendName
    key: str | None
    timeout: float
    thin_after: float
    destination: Destination
    """Where the key may go."""


class Program(msgspec.Struct, kw_only=True):
    """What a child runs."""

    module: str
    variables: Mapping[str, str] = {}
    may_fork: bool = False
    """It is an exporter, which may share its SDK's memory with its backend's others."""


class Child:
    """Starts a program in its destination's directory. It ends when its standard input closes."""

    def __init__(self, directory: Path, program: Program, assignment: Assignment) -> None:
        self._directory = directory
        (directory / "home").mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / "lock").touch()
        home = directory / "home"
        variables = environment.for_exporter(home, program.variables)
        self._process: subprocess.Popen[bytes] | Forked
        with open(directory / "log", "wb") as output:
            if program.may_fork and sys.platform == "linux":
                self._process = Forked(assignment.backend, home, variables, output)
            else:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", program.module],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd=home,
                    env=variables,
                    start_new_session=True,  # Ctrl-C is for the daemon, which then closes this pipe
                    bufsize=0,
                )
        assert self._process.stdin
        self._input = self._process.stdin
        with suppress(BrokenPipeError):
            self._input.write(msgspec.json.encode(assignment) + b"\n")
        self._started = time.time()

    def exit_code(self) -> int | None:
        return self._process.poll()

    def silent_for(self) -> float:
        """Since its last heartbeat, which comes between two calls of the SDK."""
        heartbeat = (self._directory / "lock").stat().st_mtime
        return time.time() - (heartbeat if heartbeat > self._started else self._started + _START_TIME)

    def ask_to_stop(self) -> None:
        self._input.close()

    def kill(self) -> None:
        self._process.kill()

    def reap(self, patience: float = 0.0) -> None:
        """End it, with all that it has started."""
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self.kill()
        self._process.wait()
        sdk_processes.kill(self._directory)

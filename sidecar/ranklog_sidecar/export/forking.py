"""The daemon's side of `template.py`: an exporter that was forked there, with the methods of a `Popen`."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import psutil

from ranklog._base import suppress, until

_lock = threading.Lock()


class _Template:
    """It lives for as long as any of its exporters."""

    def __init__(self, backend: str, variables: Mapping[str, str]) -> None:
        self.users = 0
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.template", backend],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={**variables, "HOME": os.devnull},
                start_new_session=True,
            )

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            self.requests.close()
            self.process.kill()
            self.process.wait()


_templates: dict[tuple[str, frozenset[tuple[str, str]]], _Template] = {}


class Forked:
    """Starting it does not wait for the template's import."""

    def __init__(self, backend: str, home: Path, variables: Mapping[str, str], output: BinaryIO) -> None:
        self._exporter: psutil.Process | None = None
        self._code: int | None = None
        shared = {name: value for name, value in variables.items() if name != "HOME"}
        self._reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._reports.setblocking(False)
        reading, writing = os.pipe()
        self.stdin = open(writing, "wb", buffering=0)  # noqa: SIM115
        with theirs, open(reading, "rb") as stdin, _lock:
            name = (backend, frozenset(shared.items()))
            template = _templates.get(name)
            if template is None or template.process.poll() is not None:
                template = _templates[name] = _Template(backend, shared)
            self._template = template
            template.users += 1
            with suppress(OSError):  # it has just died, which `poll` reports
                descriptors = [stdin.fileno(), output.fileno(), theirs.fileno()]
                socket.send_fds(template.requests, [os.fsencode(home.absolute())], descriptors)

    def poll(self) -> int | None:
        with suppress(BlockingIOError):
            while self._code is None:
                self._take(self._reports.recv(64))
        return self._code

    def wait(self, timeout: float = float("inf")) -> None:
        until(lambda: self.poll() is not None, timeout)

    def kill(self) -> None:
        if self.poll() is not None:
            return
        if self._exporter is None:
            self._reports.shutdown(socket.SHUT_RD)  # from now on it cannot begin, and `poll` ends one that just has
        else:
            self._kill_exporter()

    def _take(self, report: bytes) -> None:
        kind, _, number = report.partition(b" ")
        if kind == b"pid":
            with suppress(psutil.NoSuchProcess):
                self._exporter = psutil.Process(int(number))
            return
        if kind != b"exit":  # the template has died, or was not waited for
            self._kill_exporter()
        self._code = int(number) if kind == b"exit" else -signal.SIGKILL
        self._reports.close()
        with _lock:
            self._template.leave()

    def _kill_exporter(self) -> None:
        if self._exporter:
            with suppress(psutil.NoSuchProcess):
                self._exporter.kill()

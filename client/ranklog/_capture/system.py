"""Samples this node's load, and this rank's GPUs."""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from .._base import suppress
from .._contract.vitals import Gpu
from .gpus import OwnGpus
from .host_load import HostLoad

_FIRST_AFTER = 1.0
_EVERY = 10.0
_FAULTS_EVERY = 1.0  # a rank does not outlive most of them for long

_lock_files: dict[Path, int] = {}
"""Never closed, since that would drop this process's locks for its other runs."""


class SystemSampler:
    """Samples for one rank. Whichever holds the node's lock reports the node, and if it ends, another takes over."""

    def __init__(
        self,
        lock_file: Path,
        run: str,
        report: Callable[[dict[str, float]], None],
        note_gpus: Callable[[tuple[Gpu, ...]], None],
    ) -> None:
        self._note_gpus = note_gpus
        self._load = HostLoad()
        if lock_file not in _lock_files:
            _lock_files[lock_file] = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        self._lock = _lock_files[lock_file], zlib.crc32(run.encode())
        self._report = report
        self._stopping = threading.Event()
        # Its own thread: NVML can hang with a GPU, and heartbeats must not.
        with suppress(RuntimeError):
            threading.Thread(target=self._run, name="ranklog-system", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        descriptor, byte = self._lock
        self._load.read()  # CPU load is measured since the last call
        due = time.monotonic() + _FIRST_AFTER
        gpus = None
        while not self._stopping.wait(min(_FAULTS_EVERY if gpus else _EVERY, max(0.0, due - time.monotonic()))):
            if time.monotonic() >= due:
                due = time.monotonic() + _EVERY
                gpus = gpus or OwnGpus.open()
                figures = gpus.figures() if gpus else {}
                with suppress(OSError):
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                    figures |= self._load.read()
                if figures:
                    self._report(figures)
            if gpus:
                self._note_gpus(gpus.states())
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)

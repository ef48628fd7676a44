"""The processes that an SDK starts. W&B's leaves the exporter's session, so it is tracked by id."""

import json
import os
import signal
from pathlib import Path

import psutil

from ranklog._base import processes, suppress, write_private


def remember(directory: Path) -> None:
    found = [processes.find(child.pid) for child in psutil.Process().children(recursive=True)]
    write_private(directory / "children.json", json.dumps({p.key: p.pid for p in found if p}).encode())


def kill(directory: Path) -> None:
    """An uploader that outlived its exporter would race the next one, and double rows."""
    path = directory / "children.json"
    with suppress(FileNotFoundError, ValueError):
        for key, pid in json.loads(path.read_bytes()).items():
            if (process := processes.find(pid)) and process.key == key:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        path.unlink()

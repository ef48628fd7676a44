"""Measures ranklog and its peers side by side.  python -m benchmarks [PART ...]"""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import platform
import re
import sys
from pathlib import Path

from benchmarks.report import HEAD

PARTS = (
    "calls",
    "start",
    "intercept",
    "ingest",
    "store",
    "wide",
    "footprint",
    "scale",
    "backlog",
    "crowd",
    "growth",
    "page",
    "ddp",
    "gpu",
)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("wandb", "comet_ml", "trackio", "torch")]
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}; Python {platform.python_version()}, {', '.join(versions)}"


def main(parts: list[str]) -> None:
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    print(f"{describe_machine()}\n\n{HEAD}", flush=True)
    for part in parts or PARTS:
        for line in importlib.import_module(f"{__package__}.{part}").measure():
            print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

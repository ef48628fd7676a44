"""Builds the stand-ins that are written in C."""

import shutil
import subprocess
from pathlib import Path

import pytest


def build(name, target):
    if shutil.which("cc") is None:
        pytest.skip("it needs a C compiler")
    source = Path(__file__).parents[1] / "standins" / f"{name}.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", target, source], check=True)
    return target

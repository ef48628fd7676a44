"""The variables that switch interception on for a Python process and for all that it starts."""

import os
from collections.abc import Mapping
from pathlib import Path

SWITCH = "RANKLOG_INTERCEPT"
_BOOT = str(Path(__file__).parents[1] / "_intercept" / "boot")


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those to change. Python runs the first `sitecustomize` on its path, and ours then runs the next."""
    given = environment.get("PYTHONPATH")
    others = [path for path in given.split(os.pathsep) if path != _BOOT] if given else []
    return {SWITCH: "1", "PYTHONPATH": os.pathsep.join([_BOOT, *others])}

"""The variables that switch ranklog on in a Python process that does not import it, and in all that this starts."""

import os
from collections.abc import Mapping
from pathlib import Path

SWITCH = "RANKLOG_INTERCEPT"
WATCH = "RANKLOG_WATCH"
_BOOT = str(Path(__file__).parents[1] / "_intercept" / "boot")


def variables(environment: Mapping[str, str], switch: str = SWITCH) -> dict[str, str]:
    """Those to change. Python runs the first `sitecustomize` on its path, and ours then runs the next."""
    given = environment.get("PYTHONPATH")
    others = [path for path in given.split(os.pathsep) if path != _BOOT] if given else []
    return {switch: "1", "PYTHONPATH": os.pathsep.join([_BOOT, *others])}

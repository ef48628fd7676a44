"""Comet's switches that keep parts of a job from it."""

from collections.abc import Mapping
from typing import Any

from .._contract.privacy import ARGUMENTS, CONSOLE, CPU_FIGURES, GIT, GPU_FIGURES, MACHINE, Privacy
from .settings_files import NO, YES

_WHEN_OFF = {
    "auto_log_cli_arguments": (ARGUMENTS,),
    "auto_log_env_details": (*MACHINE, "packages", *CPU_FIGURES, *GPU_FIGURES),
    "auto_log_env_host": MACHINE,
    "auto_log_env_cpu": CPU_FIGURES,
    "auto_log_env_gpu": GPU_FIGURES,
    "auto_log_git_metadata": GIT,
}


def privacy(settings: Mapping[str, Any]) -> Privacy:
    """A switch whose value is not understood was set for a reason, so it withholds."""
    withheld = {CONSOLE} if str(settings.get("auto_log_output_logger", True)).lower() in (*NO, "none") else set()
    for switch, parts in _WHEN_OFF.items():
        if str(settings.get(switch, True)).lower() not in YES:
            withheld.update(parts)
    return Privacy(withheld=tuple(sorted(withheld)))

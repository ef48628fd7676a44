"""W&B's switches that keep parts of a job from it."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any

from .._base import as_text
from .._contract.privacy import CONSOLE, DISK, GIT, MACHINE, NETWORK, PROCESS, Privacy
from .settings_files import NO, YES

_FIGURES = {
    "cpu_percent": ("host.cpu.utilization", "system.cpu.utilization"),
    "memory_percent": ("host.memory.used_ratio", "system.memory.utilization"),
    "memory_bytes": ("host.memory.available_bytes", "system.memory.usage"),
    DISK: ("host.disk_io.read_bytes", "host.disk_usage.used_bytes", "system.disk.io", "system.filesystem.usage"),
    NETWORK: ("host.network.sent_bytes", "system.network.io"),
    PROCESS: ("process.rss_bytes", "process.memory.usage", "process.threads"),
    "gpu.percent": ("accelerators.utilization_ratio", "hw.gpu.utilization"),
    "gpu.memory_bytes": ("accelerators.memory_used_bytes", "hw.gpu.memory.usage"),
    "gpu.watts": ("accelerators.power_w", "hw.power"),
    "gpu.celsius": ("accelerators.temperature_c", "hw.temperature"),
}
"""The names by which `x_stats_keep` and `x_stats_drop` choose each of ours."""
_WHEN_ON = {
    "disable_git": GIT,
    "x_disable_meta": MACHINE,
    "x_disable_stats": tuple(_FIGURES),
    "x_disable_machine_info": (*MACHINE, *GIT, *_FIGURES),
}
_WHEN_OFF = {"x_save_requirements": ("packages",), "x_primary": (*MACHINE, "packages")}
_OWN_FILES = {"output.log": (CONSOLE,), "requirements.txt": ("packages",), "wandb-metadata.json": MACHINE}
_REPLACING = {
    "host": "host", "username": "user", "program": "program", "x_executable": "executable", "git_commit": "git_commit",
    "git_remote_url": "git_remote",
}  # fmt: skip


def privacy(settings: Mapping[str, Any]) -> Privacy:
    """A switch whose value is not understood was set for a reason, so it withholds."""
    globs = _as_list(settings.get("ignore_globs", ()))
    withheld = {CONSOLE} if str(settings.get("console")).lower() in NO else set()
    for switch, parts in _WHEN_ON.items():
        if str(settings.get(switch, False)).lower() not in NO:
            withheld.update(parts)
    for switch, parts in _WHEN_OFF.items():
        if str(settings.get(switch, True)).lower() not in YES:
            withheld.update(parts)
    for file, parts in _OWN_FILES.items():
        if any(fnmatch.fnmatchcase(file, glob) for glob in globs):
            withheld.update(parts)
    if settings.get("git_remote", "origin") != "origin" and not settings.get("git_remote_url"):
        withheld.add("git_remote")  # ranklog records no other
    kept = _as_list(settings.get("x_stats_keep", "*"))
    dropped = _as_list(settings.get("x_stats_drop", ()))
    withheld.update(figure for figure in _FIGURES if _selects(dropped, figure) or not _selects(kept, figure))
    return Privacy(
        withheld=tuple(sorted(withheld)),
        replaced={fact: as_text(str(settings[name])) for name, fact in _REPLACING.items() if settings.get(name)},
        ignored_files=tuple(globs),
        gpus=tuple(map(int, re.findall(r"\d+", str(settings.get("x_stats_gpu_device_ids"))))),
    )


def _as_list(value: Any) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    return [as_text(str(item)).strip() for item in items if item]


def _selects(selectors: list[str], figure: str) -> bool:
    groups = tuple(f"{selector.removesuffix('.*')}." for selector in selectors)
    return "*" in selectors or any(f"{name}.".startswith(groups) for name in _FIGURES[figure])

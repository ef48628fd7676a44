"""The changes that ranklog makes to a rank's process, beyond those of RANKLOG_CAPTURE. docs/patches.md has each."""

from typing import Literal, get_args

from . import env
from .errors import RanklogError

Patch = Literal["exits", "exit_codes", "abort_hold", "sigterm", "pipelines", "ray", "compile", "recorder", "stderr"]

_SWITCH = "RANKLOG_NO_PATCH"


def is_on(patch: Patch) -> bool:
    return {patch, "all"}.isdisjoint(_switched_off())


def check() -> None:
    known = (*get_args(Patch), "all")
    for name in _switched_off():
        if name not in known:
            raise RanklogError(f"{_SWITCH} names {name!r}, which is no patch; choose from {', '.join(known)}")


def _switched_off() -> list[str]:
    return (env.text(_SWITCH) or "").lower().replace(",", " ").split()

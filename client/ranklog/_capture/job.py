"""Describes the job: its command, its code and its packages."""

import getpass
import os
import re
import socket
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._base import suppress
from .._base.masking import mask_arguments

_INSTALLED = re.compile(r"(?P<name>.+?)-(?P<version>\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info")


def describe(kinds: Collection[str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if "command" in kinds:
        facts |= {"command": mask_arguments(sys.argv), "executable": sys.executable}
    if "host" in kinds:
        facts |= {"host": socket.gethostname(), "os": f"{os.uname().sysname}-{os.uname().release}"}
        with suppress(KeyError, OSError):  # a container's user may have no name
            facts["user"] = getpass.getuser()
    if "git" in kinds:
        with suppress(OSError):
            facts |= _git(Path(sys.argv[0]).absolute().parent) or _git(Path.cwd())
    if "packages" in kinds:
        facts |= {"python": sys.version.split()[0], "packages": _packages()}
    return facts


def _git(start: Path) -> dict[str, str]:
    """Read from git's files: starting a process from a large trainer is slow, and git may be missing."""
    git = next((parent / ".git" for parent in (start, *start.parents) if (parent / ".git").exists()), None)
    if git is None:
        return {}
    if git.is_file():  # a worktree or a submodule
        git = git.parent / _read(git).partition("gitdir:")[2].strip(" \r\n")
    common = git / _read(git / "commondir").strip(" \r\n") if (git / "commondir").exists() else git
    facts = {}
    commit = head = _read(git / "HEAD").strip(" \r\n")
    if head.startswith("ref: "):
        reference = head.removeprefix("ref: ")
        facts["git_branch"] = reference.removeprefix("refs/heads/")
        packed = _read(common / "packed-refs") if (common / "packed-refs").exists() else ""
        commit = next((line.split()[0] for line in packed.split("\n") if line.endswith(f" {reference}")), "")
        if (common / reference).is_file():
            commit = _read(common / reference).strip(" \r\n")
    if remote := re.search(r'\[remote "origin"\][^\[]*?\burl\s*=\s*(\S+)', _read(common / "config")):
        facts["git_remote"] = remote[1]
    facts = {name: os.fsencode(fact).decode(errors="replace") for name, fact in facts.items()}  # git's text is UTF-8
    return facts | {"git_commit": commit} if commit else {}


def _read(file: Path) -> str:
    """The file's text, decoded as file names are, since much of it names other files."""
    return os.fsdecode(file.read_bytes())


def _packages() -> list[str]:
    """From directory names, which takes a millisecond where importlib.metadata takes hundreds."""
    versions: dict[str, str] = {}
    for directory in sys.path:
        with suppress(OSError):
            for entry in os.listdir(directory or "."):
                if entry.endswith("-info") and (found := _INSTALLED.fullmatch(entry)):
                    versions.setdefault(found["name"].lower(), found["version"])
    return [f"{name}=={version}" for name, version in sorted(versions.items())]

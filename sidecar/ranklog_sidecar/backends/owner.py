"""For an exporter of the home's own user, whose SDK may use what that user has: cloud sign-ins and shared folders."""

import os
from collections.abc import Mapping

from ..store import LOCAL
from .interface import Target

OWNERS_HOME = "RANKLOG_OWNERS_HOME"
OWNERS_UMASK = "RANKLOG_OWNERS_UMASK"


def is_owners(target: Target) -> bool:
    """Otherwise it is an account's run on a lab's daemon, and nothing that its job names can be trusted."""
    return target.user == LOCAL.name


def act_as_owner(variables: Mapping[str, str]) -> None:
    """Take the user's home directory and umask, and these variables of their job's. Never for an account's run."""
    os.environ.update(variables)
    os.environ["HOME"] = os.environ[OWNERS_HOME]
    os.umask(owners_umask())


def owners_umask() -> int:
    return int(os.environ[OWNERS_UMASK])

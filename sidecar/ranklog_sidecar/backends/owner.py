"""For an exporter of the home's own user, whose SDK may use what that user has: cloud sign-ins and shared folders."""

import os
from collections.abc import Mapping

OWNERS_HOME, OWNERS_UMASK = "RANKLOG_OWNERS_HOME", "RANKLOG_OWNERS_UMASK"


def act_as_owner(variables: Mapping[str, str]) -> None:
    """Take the user's home directory, and these variables of their job's. Never call it for an account's run."""
    os.environ.update(variables)
    os.environ["HOME"] = os.environ[OWNERS_HOME]


def owners_umask() -> int:
    return int(os.environ[OWNERS_UMASK])

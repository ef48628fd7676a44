"""Which experiment a run is. A key is unique on a whole Comet server, so it must tell people apart."""

import getpass
import hashlib
import json
import re
from typing import Any

import comet_ml
from comet_ml.exceptions import NotFound

from ranklog._backends.comet import EXPERIMENT_KEY
from ranklog._base import suppress

from ..interface import BackendError, BusyError, Target
from .errors import explaining


def experiment_key(target: Target) -> str:
    if EXPERIMENT_KEY.fullmatch(target.id):
        return target.id
    if begun := re.search(r"([0-9a-f]{32})(\.zip)?$", target.known_url or ""):  # of the page, or of the archive
        return begun[1]
    former = _digest(target.user, target.project, target.id)  # as it was before the key named a person
    if target.begun:
        return former
    workspace = target.destination.owner
    if target.destination.offline:
        person = target.environment.get("user") or _login()
    else:
        account = {}
        with explaining():
            rest = comet_ml.API(api_key=target.key, cache=False)._client
            with suppress(NotFound):  # then the API key stands for the person
                account = rest.get_account_details()
        person = account.get("userName") or target.key
        workspace = workspace or account.get("defaultWorkspaceName")
        found = _metadata(rest, former)
        if found and (found.get("userName"), _folded(found.get("workspaceName"))) == (person, _folded(workspace)):
            return former
    return _digest(target.spec.account or target.user, person, _folded(workspace), target.project, target.id)


def _metadata(rest: Any, key: str) -> dict[str, Any]:
    """Empty for an experiment that does not exist, or is closed to us. While Comet is away, nothing is decided."""
    try:
        with explaining():
            return rest.get_experiment_metadata(key) or {}
    except BusyError:
        raise
    except BackendError:
        return {}


def _login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None


def _folded(name: str | None) -> str | None:
    return name and name.lower()


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

"""A job's variables that its exporter needs, such as a cloud's sign-in. They travel as the backend's key does."""

import json
import os
from collections.abc import Mapping

LONGEST_KEY = 16_384
CLOUDS = (
    "AWS_", "AZURE_", "GOOGLE_", "DATABRICKS_", "FSSPEC_", "S3_ENDPOINT", "STORAGE_EMULATOR_HOST", "KUBECONFIG",
    "PGPASS", "PGSSL", "PGUSER",
)  # fmt: skip
"""How the names start by which the clients of object stores and databases sign in."""

_NAMES_A_FILE = "_PATH", "_FILE", "_BUNDLE", "_CREDENTIALS", "KUBECONFIG"


def from_this_job(prefixes: tuple[str, ...]) -> dict[str, str]:
    """An exporter has another working directory, so paths are made absolute."""
    found = {name: value for name, value in os.environ.items() if value and name.startswith(prefixes)}
    for name, value in found.items():
        if name.endswith(_NAMES_A_FILE) and os.path.exists(value):
            found[name] = os.path.abspath(value)
    return found


def pack(variables: Mapping[str, str]) -> str:
    """Where they do not all fit in a key, the longest stay behind. A sign-in that needs one then fails aloud."""
    kept = dict(variables)
    while len(key := json.dumps(kept, sort_keys=True)) > LONGEST_KEY:
        del kept[max(kept, key=lambda name: len(kept[name]))]
    return key if kept else ""


def unpack(key: str) -> dict[str, str] | None:
    """None for a key that `pack` did not make."""
    try:
        variables = json.loads(key) if key.startswith("{") else None
    except (ValueError, RecursionError):
        return None
    if variables is None or not all(isinstance(value, str) for value in variables.values()):
        return None
    return dict(variables)

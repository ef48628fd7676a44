"""MLflow's sign-ins as one key.

A key is USER:PASSWORD, or a token after an optional colon. Where the job has more, it holds MLflow's own variables.
"""

from collections.abc import Mapping

from .._base import suppress
from . import carried

URI = "MLFLOW_TRACKING_URI"
USER = "MLFLOW_TRACKING_USERNAME"
PASSWORD = "MLFLOW_TRACKING_PASSWORD"
TOKEN = "MLFLOW_TRACKING_TOKEN"
INSECURE = "MLFLOW_TRACKING_INSECURE_TLS"
SIGNS_FOR_AWS = "MLFLOW_TRACKING_AWS_SIGV4"
PLUGIN = "MLFLOW_TRACKING_AUTH"
AWS_SIGN_IN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"
CERTIFICATES = {
    "MLFLOW_TRACKING_CLIENT_CERT_PATH": "client certificate",
    "MLFLOW_TRACKING_SERVER_CERT_PATH": "server certificate",
}
"""For each variable that names a file, the name under which a lab's daemon gets that file's content."""

_SIGN_IN = USER, PASSWORD, TOKEN, URI


def to_key(variables: Mapping[str, str]) -> str:
    if variables.keys() == {USER, PASSWORD}:
        return f"{variables[USER]}:{variables[PASSWORD]}"
    if variables.keys() == {TOKEN}:
        token = variables[TOKEN]
        return f":{token}" if ":" in token else token
    return carried.pack(variables)


def from_key(key: str | None) -> dict[str, str]:
    if not key:
        return {}
    if (variables := carried.unpack(key)) is not None:
        return variables
    user, colon, secret = key.partition(":")
    if user and colon:
        return {USER: user, PASSWORD: secret}
    return {TOKEN: secret if colon else user}


def for_account(variables: Mapping[str, str]) -> dict[str, str]:
    """Only the tracking server's own sign-in. A lab's daemon reads no file of a client's, so certificates go whole."""
    names = [USER, PASSWORD, TOKEN, INSECURE, SIGNS_FOR_AWS, PLUGIN, *CERTIFICATES]
    if is_on(variables, SIGNS_FOR_AWS):
        names += AWS_SIGN_IN
    shared = {name: variables[name] for name in (*names, *CERTIFICATES.values()) if name in variables}
    for path, content in CERTIFICATES.items():
        if path in shared:
            with suppress(OSError, UnicodeError), open(shared[path], encoding="utf-8") as file:
                shared[content] = file.read(carried.LONGEST_KEY)
    return shared


def renewed(stored: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """A shell that brings only a bucket's sign-in leaves the job's token alone. No two sign-ins of a kind mix."""
    replaced = set(map(_kind, given))
    return {name: value for name, value in stored.items() if _kind(name) not in replaced} | dict(given)


def is_on(variables: Mapping[str, str], switch: str) -> bool:
    return variables.get(switch, "").lower() in ("true", "1")


def _kind(name: str) -> str:
    if name in _SIGN_IN:
        return "tracking"
    return name if name.startswith("MLFLOW_") else name.partition("_")[0]

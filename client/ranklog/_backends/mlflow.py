"""MLflow: where its own client finds the store, the experiment, the run and the sign-in."""

import os
import re
from urllib.parse import unquote, urlsplit

from .._base import RanklogError, Setting, env
from . import carried
from . import mlflow_keys as keys
from .backend import Backend
from .settings_files import Settings, read_ini

_PLACES = {
    "owner": "MLFLOW_WORKSPACE",
    "project": "MLFLOW_EXPERIMENT_NAME",
    "project_id": "MLFLOW_EXPERIMENT_ID",
    "continues": "MLFLOW_RUN_ID",
}


class Mlflow(Backend):
    """The backend `mlflow`. It may need no key."""

    connection = "ranklog_sidecar.backends.mlflow.connection:Mlflow"
    url_variable = keys.URI
    variables = ("MLFLOW_",)
    takes_any_url = keeps_file_versions = True
    owner_option = "workspace"
    sdk = "mlflow-skinny"
    environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # its retries would hide an outage, and double points in a file store
        "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }
    unused_modules = "pandas", "polars", "scipy", "sklearn", "matplotlib"

    _has_opened_a_run = False

    def settings(self) -> Settings:
        found = super().settings()
        found |= {field: Setting(value, name) for field, name in _PLACES.items() if (value := env.text(name))}
        if "project_id" in found:  # `mlflow.set_experiment()` sets the id, and beats the name
            found.pop("project", None)
        if self._has_opened_a_run:  # as in MLflow, the id is for a process's first run
            found.pop("continues", None)
        saved = read_ini("~/.mlflow/credentials").get("mlflow", {})
        user, password = (
            env.text(name) or saved.get(name.lower(), Setting("", "")).value for name in (keys.USER, keys.PASSWORD)
        )
        if user and password:
            found["key"] = Setting(keys.to_key({keys.USER: user, keys.PASSWORD: password}), keys.PASSWORD)
        elif token := env.text(keys.TOKEN):
            found["key"] = Setting(keys.to_key({keys.TOKEN: token}), keys.TOKEN)
        return found

    def resolved(self, settings: dict[str, str]) -> dict[str, str]:
        """The URL is stored with the run, so what is secret in it moves to the key."""
        found = dict(settings)
        url = settings.get("url", "")
        if re.match(r"[\w.-]+:\d+(/|$)", url):
            raise RanklogError(f"{keys.URI} is {url!r}; a server's address starts with http:// or https://")
        own = env.text(keys.URI) or ""
        if public_part(own) == url:  # a stored run's, which this shell may complete
            url = own
        if url:
            found["url"] = public_part(url)
        if not is_server(url):
            found["directory"] = os.getcwd()
        sign_in = _sign_in_within(url) or keys.from_key(settings.get("key"))
        found["key"] = keys.to_key(self._other_variables() | sign_in)
        return found

    def note_opened(self) -> None:
        self._has_opened_a_run = True

    def key_for_account(self, key: str) -> str | None:
        return keys.to_key(keys.for_account(keys.from_key(key))) or None

    def renewed_key(self, stored: str, given: str) -> str:
        return keys.to_key(keys.renewed(keys.from_key(stored), keys.from_key(given)))

    def _other_variables(self) -> dict[str, str]:
        read_here = {keys.URI, keys.USER, keys.PASSWORD, keys.TOKEN, *_PLACES.values(), *self.environment}
        found = carried.from_this_job(("MLFLOW_", *carried.CLOUDS))
        return {name: value for name, value in found.items() if name not in read_here}


def is_server(url: str | None) -> bool:
    return (url or "").startswith(("http://", "https://"))


def public_part(url: str) -> str:
    """Without a user and a password. A database's options can hold these too."""
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.startswith(("sqlite", "file")):
        return url
    if is_server(url):
        host, slash, path = rest.partition("/")
        return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    without_user = re.sub(r"^[^:/?]*(:.*)?@", "", rest)  # SQLAlchemy takes any character in a password
    return f"{scheme}://{without_user.partition('?')[0]}"


def _sign_in_within(url: str) -> dict[str, str]:
    if public_part(url) == url:
        return {}
    if not is_server(url):
        return {keys.URI: url}
    parts = urlsplit(url)
    if parts.username and parts.password:
        return {keys.USER: unquote(parts.username), keys.PASSWORD: unquote(parts.password)}
    return {}

"""Gives MLflow's client the job's sign-in. It reads that from the environment, which is this exporter's alone."""

import os
from collections.abc import Mapping

from ranklog._backends import carried
from ranklog._backends import mlflow_keys as keys
from ranklog._backends.mlflow import is_server, public_part
from ranklog._base import write_private

from ..interface import StuckError, Target
from ..owner import act_as_owner, is_owners

_NO_SERVER = "there is no server; set MLFLOW_TRACKING_URI and run `ranklog sync`"


def prepare(target: Target) -> str | None:
    """Return the tracking URI, with any password that it came with. None stands for MLflow's default."""
    url = target.destination.url
    variables = keys.from_key(target.key)
    whole_url = variables.pop(keys.URI, None)
    if is_owners(target):
        _as_owner(target, variables)
    else:
        _as_account(target, variables)
    patience = str(max(1, int(target.timeout / 4)))
    os.environ.update(MLFLOW_HTTP_REQUEST_TIMEOUT=patience, MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT=patience)
    return whole_url if whole_url and public_part(whole_url) == url else url


def _as_owner(target: Target, variables: Mapping[str, str]) -> None:
    """As the job's own client would be: in its directory, where a relative store and `./mlruns` are."""
    destination = target.destination
    if destination.url is None and destination.directory is None:
        raise StuckError(_NO_SERVER)
    act_as_owner({name: value for name, value in variables.items() if name.startswith(("MLFLOW_", *carried.CLOUDS))})
    # MLflow has looked for this file's place at its import, in the exporter's own home.
    profiles = os.path.expanduser("~/.databrickscfg")
    if os.path.exists(profiles):
        os.environ.setdefault("DATABRICKS_CONFIG_FILE", profiles)
    if destination.directory:
        os.makedirs(destination.directory, exist_ok=True)
        os.chdir(destination.directory)


def _as_account(target: Target, variables: Mapping[str, str]) -> None:
    """The client has chosen these variables, so none may name a file, a URL or a sign-in of the daemon's."""
    if not is_server(target.destination.url):
        raise StuckError(_NO_SERVER)
    if keys.PLUGIN in variables:
        raise StuckError(f"a lab's daemon cannot sign in by {keys.PLUGIN}; resume the run with a token or a password")
    allowed = [keys.USER, keys.PASSWORD, keys.TOKEN, keys.INSECURE]
    if keys.is_on(variables, keys.SIGNS_FOR_AWS):
        if not (variables.get("AWS_ACCESS_KEY_ID") and variables.get("AWS_SECRET_ACCESS_KEY")):
            raise StuckError(
                "a lab's daemon signs only with the job's own AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
                "set them and resume the run"
            )
        allowed += [keys.SIGNS_FOR_AWS, *keys.AWS_SIGN_IN]
    os.environ.update({name: variables[name] for name in allowed if name in variables})
    os.environ.update(MLFLOW_ALLOW_HTTP_REDIRECTS="false", AWS_EC2_METADATA_DISABLED="true")
    for path, content in keys.CERTIFICATES.items():
        if content in variables:
            own_copy = target.directory / content
            write_private(own_copy, variables[content].encode())
            os.environ[path] = str(own_copy)
        elif path in variables:
            raise StuckError(
                f"the job could not send the file in {path}, and a lab's daemon opens no path of a job's; "
                "name a readable file of up to 10 kB and resume the run"
            )

"""The parts of W&B's SDK beneath its public calls, which lie in other places in its older versions."""

import functools
from typing import Any

import wandb
from wandb.proto import wandb_internal_pb2

proto: Any = wandb_internal_pb2  # it picks its classes at run time


def interface_of(run: Any) -> Any:
    return getattr(run, "_interface", None) or run._backend.interface


def keep_to_its_server(run: Any) -> None:
    """For media and artifacts, an older SDK asks W&B's cloud whatever the run's server is, and looks for a key."""
    if not hasattr(wandb.util, "_get_max_cli_version"):
        return
    settings = run._settings
    place = {"base_url": settings.base_url, "run": run.id, "entity": run.entity, "project": run.project}
    api = functools.cache(lambda: wandb.Api(place, api_key=settings.api_key))
    vars(wandb.util)["_get_max_cli_version"] = lambda: wandb.__version__
    vars(run)["_public_api"] = lambda *_: api()


def known_settings(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in wandb.Settings.model_fields}


def write_line(run: Any, line: str, *, stderr: bool = False) -> None:
    interface_of(run).publish_output_raw("stderr" if stderr else "stdout", f"{line}\n")


def upload_now(run: Any, names: list[str]) -> None:
    """Files that lie in the run's folder."""
    interface_of(run).publish_files({"files": [(name, "now") for name in names]})

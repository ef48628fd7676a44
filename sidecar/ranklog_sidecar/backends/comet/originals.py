"""Sends the messages of an intercepted script's own SDK as that would have. A path never comes from one."""

import importlib
from collections.abc import Callable
from typing import Any

from comet_ml import messages

from ..interface import RejectedError
from .assets import UPLOAD, Asset

REMOTE = "remote_file"
Fields = dict[str, Any]

_CALLS: dict[str, Callable[[Any, str, Fields], object]] = {
    "system_info": lambda rest, key, it: rest.log_experiment_system_info(key, [it["system_info"]]),
    "log_dependency": lambda rest, key, it: rest.log_experiment_dependency(
        key, it["name"], it["version"], timestamp=it["local_timestamp"]
    ),
    "os_packages": lambda rest, key, it: rest.set_experiment_os_packages(key, it["os_packages"]),
    "installed_packages": lambda rest, key, it: rest.set_experiment_installed_packages(key, it["installed_packages"]),
    "file_name": lambda rest, key, it: rest.set_experiment_filename(key, it["file_name"]),
    "register_model": lambda rest, key, it: _register_model(rest, key, it),
    "remote_model": lambda rest, key, it: rest.log_experiment_remote_model(
        key, it["model_name"], it["remote_assets"], on_model_upload=None, on_failed_model_upload=None
    ),
}
_OF_A_REGISTRATION = (
    "model_name", "version", "registry_name", "public", "description", "comment", "tags", "status", "stages",
)  # fmt: skip
_CLASSES = {
    REMOTE: "RemoteAssetMessage",
    "system_info": "SystemInfoMessage",
    "log_dependency": "LogDependencyMessage",
    "os_packages": "OsPackagesMessage",
    "installed_packages": "InstalledPackagesMessage",
    "file_name": "FileNameMessage",
    "remote_model": "RemoteModelMessage",
    "register_model": "RegisterModelMessage",
}


def call(experiment: Any, fields: Fields) -> None:
    """For a message that is no asset. Raises LookupError for one that no SDK makes."""
    if fields["type"] == "symlink":
        try:
            experiment.connection.send_new_symlink(fields["project_name"])
        except ValueError as error:  # it tells no status
            raise RejectedError(f"Comet refused the link: {error}"[:300]) from None
    elif fields["type"] == "notification":
        parts = fields["title"], fields["status"], fields["name"], experiment.url, fields["data"]
        experiment.connection.send_notification(*parts, custom_encoder=None)
    else:
        _CALLS[fields["type"]](experiment.rest_api_client, experiment.get_key(), fields)


def _register_model(rest: Any, key: str, fields: Fields) -> None:
    """Files go in order, so the model's have arrived."""
    arguments = {name: fields[name] for name in _OF_A_REGISTRATION}
    if fields.get("metadata"):
        arguments["metadata"] = fields["metadata"]
    if given := fields.get("status_configuration"):  # only a newer SDK has it
        statuses = importlib.import_module("comet_ml.api_objects.model")
        arguments["status_configuration"] = statuses.ModelStatusConfiguration.from_parameters_dict(given)
    workspace = rest.get_experiment_metadata(key)["workspaceName"]
    rest.register_model_v2(experiment_id=key, workspace=workspace, **arguments)


def as_message(asset: Asset) -> Any:
    """For an offline archive."""
    fields = asset.message or {}
    if fields["type"] == UPLOAD:
        parts = fields["upload_type"], fields["additional_params"], fields.get("metadata")
        return messages.UploadFileMessage(str(asset.path), *parts, size=asset.path.stat().st_size, clean=False)
    if asset.type == "html":
        kind = messages.HtmlOverrideMessage if is_override(asset) else messages.HtmlMessage
        return kind(asset.path.read_text(encoding="utf-8", errors="replace"))
    return getattr(messages, _CLASSES[fields["type"]]).from_db_message_dict(fields)


def is_override(asset: Asset) -> bool:
    return bool(asset.message and asset.message["type"] == "htmlOverride")

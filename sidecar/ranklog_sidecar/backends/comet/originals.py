"""Sends the messages of an intercepted script's own SDK as that would have. A path never comes from one."""

from collections.abc import Callable
from typing import Any

from comet_ml import messages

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
    "remote_model": lambda rest, key, it: rest.log_experiment_remote_model(
        key, it["model_name"], it["remote_assets"], on_model_upload=None, on_failed_model_upload=None
    ),
}
_CLASSES = {
    REMOTE: "RemoteAssetMessage",
    "system_info": "SystemInfoMessage",
    "log_dependency": "LogDependencyMessage",
    "os_packages": "OsPackagesMessage",
    "installed_packages": "InstalledPackagesMessage",
    "file_name": "FileNameMessage",
    "remote_model": "RemoteModelMessage",
}


def call(rest: Any, experiment: str, fields: Fields) -> None:
    """For a message that is no asset. Raises LookupError for one that no SDK makes."""
    _CALLS[fields["type"]](rest, experiment, fields)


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

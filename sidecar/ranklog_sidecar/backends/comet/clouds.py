"""Sends an intercepted script's 3D points, with the requests that its SDK would have made."""

from typing import Any

import msgspec
import requests
from comet_ml.connection.connection_upload import send_asset_item, send_thumbnail
from comet_ml.connection.connection_url_helpers import upload_thumbnail_url
from comet_ml.constants import ASSET_TYPE_ASSET_ITEM

from ranklog._backends.comet import CLOUD, THUMBNAIL
from ranklog._base import suppress, write_private

from ...store.journal import StoredFiles
from ..interface import RejectedError, Target
from .assets import origin_of
from .errors import asking

_NOTE = "scene.json"
"""Beside the progress file."""


class _Note(msgspec.Struct):
    """How far a scene has come. Comet gives it its id, so this is on disk before Comet hears of it."""

    origin: str
    others: list[str]
    """The assets that were there before."""
    id: str | None = None
    parts_sent: int = 0


def send(target: Target, experiment: Any, item: StoredFiles, original: dict[str, Any]) -> None:
    """One that a kill or a lost reply has cut short is completed."""
    kinds = original.get("items")
    if not isinstance(kinds, dict):
        raise RejectedError("it is no message of Comet's SDK")
    connection = experiment.connection
    key = experiment.get_key()
    timeout = 10 * target.timeout
    note = _begin(target, experiment, item, original)
    sender = {"apiKey": experiment.api_key, "experimentKey": key}
    with requests.Session() as session:
        session.headers["Authorization"] = experiment.api_key
        for blob in item.record.files[note.parts_sent :]:
            path = str(target.blobs.checked(blob.sha256))
            if blob.name == THUMBNAIL:
                url = upload_thumbnail_url(connection.server_address, note.id)
                reply = send_thumbnail(url, path, sender | {"thumbnailExtension": ".png"}, timeout, session)
            else:
                fields = {"assetId": note.id, "userFileName": blob.name, "assetItemType": kinds.get(blob.name)}
                url = connection.get_upload_url(ASSET_TYPE_ASSET_ITEM)
                reply = send_asset_item(url, path, sender | fields, timeout, session)
            reply.raise_for_status()
            note.parts_sent += 1
            _save(target, note)


def _begin(target: Target, experiment: Any, item: StoredFiles, original: dict[str, Any]) -> _Note:
    key = experiment.get_key()
    name = item.record.name
    listed = asking(lambda: experiment.rest_api_client.get_experiment_asset_list(key, CLOUD))
    namesakes = [asset["assetId"] for asset in listed if asset.get("fileName") == name]
    note = _load(target)
    origin = f"{key}/{origin_of(item)}"
    if note is None or note.origin != origin:
        note = _Note(origin, others=namesakes)
        _save(target, note)
    note.id = note.id or next((id for id in namesakes if id not in note.others), None)
    if note.id is None:
        note.id = experiment.connection.create_asset(key, name, CLOUD, original.get("metadata"), original.get("step"))
    _save(target, note)
    return note


def _load(target: Target) -> _Note | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((target.directory.parent / _NOTE).read_bytes(), type=_Note)
    return None


def _save(target: Target, note: _Note) -> None:
    write_private(target.directory.parent / _NOTE, msgspec.json.encode(note), durable=True)

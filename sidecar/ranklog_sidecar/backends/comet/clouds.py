"""Sends an intercepted script's 3D points, with the requests that its SDK would have made."""

from typing import Any

import requests
from comet_ml.connection.connection_upload import send_asset_item, send_thumbnail
from comet_ml.connection.connection_url_helpers import upload_thumbnail_url
from comet_ml.constants import ASSET_TYPE_ASSET_ITEM

from ranklog._backends.comet import CLOUD, THUMBNAIL

from ...store.journal import StoredFiles
from ..interface import RejectedError, Target


def send(target: Target, experiment: Any, item: StoredFiles, original: dict[str, Any]) -> None:
    """Comet gives the asset its id, so one that a kill has cut short is begun again."""
    if not isinstance(kinds := original.get("items"), dict):
        raise RejectedError("it is no message of Comet's SDK")
    connection, key, timeout = experiment.connection, experiment.get_key(), 10 * target.timeout
    id = connection.create_asset(key, item.record.name, CLOUD, original.get("metadata"), original.get("step"))
    sender = {"apiKey": experiment.api_key, "experimentKey": key}
    with requests.Session() as session:
        session.headers["Authorization"] = experiment.api_key
        for blob in item.record.files:
            path = str(target.blobs.checked(blob.sha256))
            if blob.name == THUMBNAIL:
                url = upload_thumbnail_url(connection.server_address, id)
                reply = send_thumbnail(url, path, sender | {"thumbnailExtension": ".png"}, timeout, session)
            else:
                fields = {"assetId": id, "userFileName": blob.name, "assetItemType": kinds.get(blob.name)}
                url = connection.get_upload_url(ASSET_TYPE_ASSET_ITEM)
                reply = send_asset_item(url, path, sender | fields, timeout, session)
            reply.raise_for_status()

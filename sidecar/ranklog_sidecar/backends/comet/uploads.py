"""Sends each asset and each version of an artifact once. After a lost reply or a kill, Comet is asked what it has."""

import contextlib
import io
import json
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import requests
from comet_ml.connection.connection_upload import send_file, send_file_like, send_remote_asset

from ranklog._backends.comet import CLOUD
from ranklog._base import suppress
from ranklog._contract.limits import MIB

from ...store.journal import StoredFiles
from .. import content
from ..interface import RejectedError, Target
from . import assets, clouds, originals
from .assets import Asset
from .errors import FullError, asking, explaining

MARK = "ranklog/save"
"""In the metadata of an artifact's version: which save of which experiment it is."""


class _Stream:
    """Chunks of a known total size, as the SDK's multipart encoder reads a file. Its `len` is what is left."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self.len = size
        self._chunks = chunks
        self._chunk = io.BytesIO()

    def read(self, size: int) -> bytes:
        while not (data := self._chunk.read(size)):
            self._chunk = io.BytesIO(next(self._chunks))
        self.len -= len(data)
        return data


class Uploader:
    """Makes the requests that the SDK's queue would make, at once. Media, files and alerts come on three threads."""

    def __init__(self, target: Target, experiment: Any) -> None:
        self._target = target
        self._experiment = experiment
        self._key = experiment.get_key()
        self._rest = experiment.rest_api_client
        self._full: dict[str, str] = {}
        """Why, for each type of asset that the experiment takes no more of."""
        self._asking = threading.Lock()
        self._arrived: set[str] | None = None
        self._html: str | None = None
        """What Comet had when it was last asked. None while that is in doubt."""

    def add(self, asset: Asset, **more: Any) -> None:
        if asset.type == "html":
            self._add_html(asset.path.read_text(encoding="utf-8", errors="replace"), originals.is_override(asset))
        elif asset.message:
            try:
                self._add_original(asset, asset.message)
            except (LookupError, TypeError) as error:  # a client may have sent anything
                raise RejectedError(f"it is no message of Comet's SDK: {error!r}") from None
        elif self._id_of(asset) not in (there := self._assets_there()):
            self._post(asset, more)
            there.add(self._id_of(asset))

    def add_artifact(self, item: StoredFiles) -> None:
        """A version that an earlier try began is completed."""
        if item.record.type == CLOUD and (original := assets.original_of(self._target, item)):
            with self._posting():
                clouds.send(self._target, self._experiment, item, original)
            return
        name = content.artifact_name(item.record.name)
        mark = mark_of(self._key, item)
        with explaining():
            workspace = self._rest.get_experiment_metadata(self._key)["workspaceName"]
        if begun := versions_of(self._rest, workspace, name).get(mark):
            if begun.get("state") == "CLOSED":
                return
            version = begun["artifactVersionId"]
            there = files_of(self._rest, workspace, name, begun["version"])
        else:
            version = self._begin_version(item, name, mark)
            there = {}
        for asset in assets.of_files(self._target, item):
            if asset.name not in there:
                self._post(asset, {"artifactVersionId": version})
        for file, facts in ((assets.original_of(self._target, item) or {}).get("assets") or {}).items():
            if facts.get("link") and file not in there:
                fields = {"fileName": file, "isRemote": True, "artifactVersionId": version, "assetId": uuid.uuid4().hex}
                self._send(send_remote_asset, "asset", str(facts["link"]), fields, facts.get("metadata"))
        state = {"artifactVersionId": version, "experimentKey": self._key, "state": "CLOSED"}
        with explaining():
            self._rest.post_from_endpoint("write/artifacts/state", state)

    def content_of(self, asset: Asset) -> Iterator[bytes]:
        """Nothing if it has gone."""
        id = assets.id_in(asset.message or {}) or self._id_of(asset)
        if response := asking(lambda: self._rest.get_experiment_asset(id, self._key, None, "response", stream=True)):
            with explaining(), response:
                yield from response.iter_content(MIB)

    def stream_file(self, name: str, size: int, chunks: Iterator[bytes]) -> None:
        id = self._id_of(Asset(Path(), name))
        if id not in (there := self._assets_there()):
            fields = {"fileName": name, "assetId": id, "extension": PurePath(name).suffix[1:]}
            self._send(send_file_like, "asset", _Stream(chunks, size), fields, metadata=None)
            there.add(id)

    def _begin_version(self, item: StoredFiles, name: str, mark: str) -> str:
        record = item.record
        original = assets.original_of(self._target, item) or {}
        metadata = ({} if original else {"rank": item.rank}) | record.metadata | {MARK: mark}
        with explaining():
            reply = self._rest.upsert_artifact(
                name,
                record.type,
                experiment_key=self._key,
                metadata=metadata,
                aliases=list(record.aliases),
                version=original.get("version"),
                version_tags=original.get("version_tags"),
            )
            return str(reply.json()["artifactVersionId"])

    def _id_of(self, asset: Asset) -> str:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{self._key}/{asset.origin}/{asset.name}").hex

    def _assets_there(self) -> set[str]:
        with self._asking:
            if self._arrived is None:
                listed = asking(lambda: self._rest.get_experiment_asset_list(self._key, "all"))
                self._arrived = {asset["assetId"] for asset in listed}
            return self._arrived

    def _add_original(self, asset: Asset, message: dict[str, Any]) -> None:
        if message["type"] not in (assets.UPLOAD, originals.REMOTE):
            with explaining():
                originals.call(self._experiment, message)
        elif (id := assets.id_in(message) or self._id_of(asset)) not in (there := self._assets_there()):
            fields = message["additional_params"] | {"artifactVersionId": None}
            fields |= {} if assets.id_in(message) else {"assetId": id}
            is_remote = message["type"] == originals.REMOTE
            send, source = (send_remote_asset, message["remote_uri"]) if is_remote else (send_file, asset.path)
            self._send(send, message["upload_type"], str(source), fields, message.get("metadata"))
            there.add(id)

    def _add_html(self, markup: str, overwrite: bool) -> None:
        """A native run's has a heading that names its key and its step."""
        with self._asking:
            if self._html is None:
                self._html = asking(lambda: self._rest.get_experiment_html(self._key)).get("html") or ""
            has_arrived = markup in self._html
        if overwrite or not has_arrived:
            with self._posting():
                self._rest.log_experiment_html(self._key, markup, overwrite=overwrite, timestamp=time.time())

    def _post(self, asset: Asset, more: dict[str, Any]) -> None:
        fields = {
            "fileName": asset.name,
            "step": asset.step,
            "type": None if asset.type == "asset" else asset.type,
            "assetId": self._id_of(asset),
            "extension": PurePath(asset.name).suffix[1:],
        }
        self._send(send_file, "asset", str(asset.path), fields | {**more, **asset.fields}, asset.metadata)

    def _send(self, send: Any, route: str, source: str | _Stream, fields: dict[str, Any], metadata: Any) -> None:
        experiment = self._experiment
        kind = str(fields.get("type") or route)
        if kind in self._full:
            raise FullError(self._full[kind])
        fields = fields | {"runId": experiment.run_id, "experimentId": self._key, "projectId": experiment.project_id}
        url = experiment.connection.get_upload_url(route)
        try:
            with self._posting(), requests.Session() as session:
                send(
                    url,
                    source,
                    params={name: value for name, value in fields.items() if value not in (None, "")},
                    headers={"Authorization": experiment.api_key},
                    timeout=10 * self._target.timeout,
                    session=session,
                    metadata=metadata,
                ).raise_for_status()
        except FullError as error:
            self._full[kind] = str(error)
            raise

    @contextlib.contextmanager
    def _posting(self) -> Iterator[None]:
        try:
            with explaining():
                yield
        except Exception:
            with self._asking:
                self._arrived = self._html = None
            raise


def mark_of(experiment: str, item: StoredFiles) -> str:
    return f"{experiment}/{assets.origin_of(item)}"


def versions_of(rest: Any, workspace: str, artifact: str) -> dict[str, dict[str, Any]]:
    """Those that ranklog has made, by their marks."""
    found = {}
    for version in asking(lambda: rest.get_artifact_details(workspace=workspace, name=artifact)).get("versions", ()):
        with suppress(ValueError, TypeError, KeyError):  # somebody else's, with any metadata or none
            found[json.loads(version["metadata"])[MARK]] = version
    return found


def files_of(rest: Any, workspace: str, artifact: str, version: str) -> dict[str, int]:
    """The sizes of one version's files, by name."""
    listed = asking(lambda: rest.get_artifact_files(workspace=workspace, name=artifact, version=version))
    return {file["fileName"]: file["fileSize"] for file in listed.get("files", ())}

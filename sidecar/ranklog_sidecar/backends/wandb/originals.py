"""Hands W&B what an intercepted script's own SDK made. A client may send anything, so none of its paths is kept."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ranklog._contract.records import Blob, Media

from ...store.journal import StoredFiles
from .. import content
from ..interface import Target
from .sdk import proto

_CARRIED = "config", "metric", "telemetry", "preempting"
_OF_AN_ARTIFACT = {
    "type", "name", "digest", "digest_algorithm", "description", "metadata", "user_created", "use_after_commit",
    "aliases", "tags", "distributed_id", "finalize", "client_id", "sequence_client_id", "base_id",
    "ttl_duration_seconds", "incremental_beta1", "manifest",
}  # fmt: skip
_OF_A_MANIFEST = {"version", "storage_policy", "storage_policy_config", "contents"}
_OF_AN_ENTRY = {"path", "digest", "ref", "size", "mimetype", "birth_artifact_id", "extra"}


def columns(key: str, items: Sequence[Media]) -> dict[str, Media]:
    """The lowest rank's value has the key. Another's has KEY/rankN, unless it is the same."""
    found: dict[str, Media] = {}
    for item in items:
        if item.original and (not found or _identity(item) != _identity(found[key])):
            found[f"{key}/rank{item.rank}" if found else key] = item
    return found


def text_of(item: Media) -> str:
    """The SDK would drop the whole row for one value that is no JSON."""
    assert item.original
    json.loads(item.original.json)
    return item.original.json


def files_of(item: Media) -> dict[str, Blob]:
    """By their names in the run's folder."""
    if item.original is None:
        return {}
    named = {content.safe_path(blob.name): blob for blob in item.original.files}
    return {name: blob for name, blob in named.items() if name.startswith("media/")}


def record(data: bytes) -> Any:
    parsed = proto.Record.FromString(data)
    if (kind := parsed.WhichOneof("record_type")) not in _CARRIED:
        raise ValueError(f"it is a record of the kind {kind}")
    return proto.Record(**{kind: getattr(parsed, kind)})


def artifact_request(target: Target, item: StoredFiles, run: Any, staging: Path) -> Any:
    """Its files are links in `staging`, since the SDK deletes what it has uploaded."""
    assert item.record.original
    given = proto.LogArtifactRequest.FromString(target.blobs.checked(item.record.original.record.sha256).read_bytes())
    staging.mkdir(parents=True, exist_ok=True)  # the SDK writes the manifest there
    request = proto.LogArtifactRequest(history_step=given.history_step, staging_dir=str(staging))
    artifact = request.artifact
    artifact.CopyFrom(given.artifact)
    artifact.DiscardUnknownFields()
    _keep_only(artifact, _OF_AN_ARTIFACT)
    _keep_only(artifact.manifest, _OF_A_MANIFEST)
    artifact.run_id = run.id
    artifact.project = run.project
    artifact.entity = run.entity
    blobs = {blob.name: blob for blob in item.record.files}
    for number, entry in enumerate(artifact.manifest.contents):
        _keep_only(entry, _OF_AN_ENTRY)
        if blob := blobs.get(entry.path):
            if target.blobs.is_lent(blob.sha256):  # the SDK would change the mode of the user's own file
                entry.local_path = str(target.blobs.checked(blob.sha256))
            else:
                entry.local_path = str(content.link(target, blob, staging / f"{item.number}-{number}"))
            entry.skip_cache = True
    return request


def _keep_only(message: Any, names: set[str]) -> None:
    for field, _ in message.ListFields():
        if field.name not in names:
            message.ClearField(field.name)


def _identity(item: Media) -> object:
    """A file's name holds its rank's own count of steps, and a table's reference a random id."""
    assert item.original
    hashes = [blob.sha256 for blob in item.original.files]
    return (hashes, item.caption) if hashes else json.loads(item.original.json)

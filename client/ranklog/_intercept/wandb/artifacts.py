"""Spools an artifact's record with its files, and waits for W&B where the script would have."""

import gzip
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wandb import env as wandb_env

from ..._base import RanklogError, env, suppress
from ..._base.masking import mask_settings, mask_text
from ..._contract.queries import ShowReceipt
from ..._contract.views import Receipt
from ..._link import receipts
from ..._log import files
from ..._run.member import Member
from . import values

_TABLE = "run_table"


class StillOnItsWayError(Exception):
    """W&B is in trouble, and the script has waited long enough."""


class Artifacts:
    """Those that one process has logged to one run."""

    def __init__(self, member: Member) -> None:
        self.tables: dict[str, Any] = {}
        """Those that hold images, by their artifact's id, until their row is logged."""
        self._member = member
        self._last: ShowReceipt | None = None

    def log(self, request: Any, step: int | None) -> ShowReceipt:
        """`request` is a LogArtifactRequest. It names no path once it is spooled."""
        artifact = request.artifact
        _inline_manifest(artifact.manifest)
        found = {entry.path: Path(entry.local_path) for entry in artifact.manifest.contents if entry.local_path}
        for entry in artifact.manifest.contents:
            entry.local_path = "spooled" if entry.local_path else ""
        request.staging_dir = ""
        given = json.loads(artifact.metadata or "{}")
        if (metadata := mask_settings(given)) != given:
            artifact.metadata = json.dumps(metadata)
        artifact.description = mask_text(artifact.description)
        # A table's row refers to this very artifact, so another rank's equal one cannot stand for it.
        digest = f"{artifact.digest}/{artifact.client_id if artifact.type == _TABLE else artifact.finalize}"
        staged = set(_staged(found))
        is_copied = files.log_original(
            self._member.encoder,
            found,
            artifact.name,
            request.SerializeToString(),
            digest,
            staged,
            step=step,
            type=artifact.type,
            aliases=[alias for alias in artifact.aliases if alias != "latest"],
            metadata=metadata,
            description=artifact.description or None,
        )
        receipt = ShowReceipt(self._member.ref.spec.id, "wandb", artifact.name, digest)
        if artifact.type != _TABLE:
            self._last = receipt
        elif any(name.startswith("media/images/") for name in found):
            table = next(path for name, path in found.items() if name.endswith("table.json"))
            self.tables[artifact.client_id] = values.table_with_images(json.loads(table.read_bytes()), found)
        if is_copied:
            for copy in staged:
                with suppress(OSError):
                    copy.unlink()
        return receipt

    def wait(self, query: ShowReceipt, timeout: float | None) -> Receipt:
        """For as long as the upload goes on, and for RANKLOG_EXIT_WAIT while W&B or the daemon is in trouble."""

        def look(waited: float) -> Receipt:
            receipt = self._receipt(query)
            if not receipt.is_settled and timeout is not None and waited > timeout:
                raise TimeoutError(receipt.trouble or "the upload goes on")
            return receipt

        receipt = receipts.wait(look)
        if not receipt.is_settled:
            raise StillOnItsWayError(receipt.trouble)
        return receipt

    def wait_for_all(self) -> None:
        """As `finish()` would, so that a next stage finds them. It does not wait for a W&B that is in trouble."""
        deadline = time.monotonic() + env.exit_wait()
        while self._last and time.monotonic() < deadline:
            receipt = self._receipt(self._last)  # they go in order
            if receipt.is_settled or receipt.trouble:
                return
            time.sleep(0.1)

    def _receipt(self, query: ShowReceipt) -> Receipt:
        query.run = self._member.ref.spec.id
        try:
            return self._member.reads.ask(query, Receipt)
        except (RanklogError, OSError) as error:
            return Receipt(trouble=str(error))


def _inline_manifest(manifest: Any) -> None:
    """The SDK puts a very long one in a file, which the exporter must not be sent to."""
    if not manifest.manifest_file_path:
        return
    with gzip.open(manifest.manifest_file_path, "rt") as lines:
        for entry in map(json.loads, lines):
            fields = {name: entry.get(name) for name in ("path", "digest", "ref", "size", "local_path")}
            added = manifest.contents.add(birth_artifact_id=entry.get("birthArtifactID"), **fields)
            for key, value in (entry.get("extra") or {}).items():
                added.extra.add(key=key, value_json=json.dumps(value))
    os.unlink(manifest.manifest_file_path)
    manifest.manifest_file_path = ""


def _staged(found: dict[str, Path]) -> Iterator[Path]:
    """The SDK's own copies, which its service would now delete. An "immutable" entry names the user's own file."""
    staging = Path(wandb_env.get_data_dir(), "artifacts", "staging").expanduser().resolve()
    return (path for path in found.values() if path.name.startswith("tmp") and path.parent.resolve() == staging)

"""Puts an intercepted script's questions to W&B. The daemon imports this, so it must not import the SDK."""

import json
import logging
import time
from typing import Any

import msgspec

from ranklog._backends.wandb_questions import AboutRun, Known, Query, RunAtWandb

from ..interface import Asker, BackendError
from . import queries, server

logging.getLogger("httpx").setLevel(logging.WARNING)  # or the daemon's log would list each request

_VIEWER = "query Viewer { viewer { id entity flags } }"
_RESUME_STATUS = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) {
        bucket(name: $name, missingOk: true) {
            displayName notes tags config summaryMetrics historyTail historyLineCount wandbConfig(keys: ["t"])
        }
    }
}"""


def answer(asker: Asker, question: bytes) -> bytes:
    asked = msgspec.msgpack.decode(question, type=AboutRun | Query)
    with server.client(asker.url, asker.key, asker.timeout) as http:
        if isinstance(asked, Query):
            if not asker.brought_the_key:  # a query can read and change all that the key can
                raise BackendError("this call needs the job's own WANDB_API_KEY")
            return json.dumps(server.ask(http, queries.fitted(asked), json.loads(asked.variables or "{}"))).encode()
        viewer = server.ask(http, _VIEWER, {}).get("viewer") or {}
        flags = json.loads(viewer.get("flags") or "{}")
        known = Known(entity=asker.owner or viewer.get("entity"), saves_code=bool(flags.get("code_saving_enabled")))
        if asked.resumes:
            known.asked = time.time()
            place = {"project": asker.project, "entity": asker.owner, "name": asker.id}
            known.run = _stored_run((server.ask(http, _RESUME_STATUS, place).get("model") or {}).get("bucket") or {})
        return msgspec.msgpack.encode(known)


def _stored_run(bucket: dict[str, Any]) -> RunAtWandb | None:
    """As in the SDK, a run with no telemetry has not begun: a sweep makes its runs before they start."""
    if "t" not in json.loads(bucket.get("wandbConfig") or "{}"):
        return None
    config = json.loads(bucket.get("config") or "{}")
    return RunAtWandb(
        name=bucket.get("displayName"),
        notes=bucket.get("notes"),
        tags=bucket.get("tags") or [],
        config=json.dumps({key: entry.get("value") for key, entry in config.items() if isinstance(entry, dict)}),
        summary=bucket.get("summaryMetrics") or "{}",
        next_step=server.remote_run_of(bucket).next_step,
    )

"""The JSON logging route's calls, as batches of one writer per run that the daemon keeps for them."""

import hashlib
import os
import socket
from typing import Any, NamedTuple

from ranklog._backends.installed import AUTOMATIC
from ranklog._base import RefusedError, UnloggableError
from ranklog._contract import checks, records
from ranklog._contract.limits import Limits
from ranklog._contract.protocol import DEFAULT_PROJECT, Batch, Destination, Ending, Hello, RunSpec, Status
from ranklog._contract.records import Value, Values

from .recorder import Recorder


class JsonLog(NamedTuple):
    """One call of the route."""

    run: str
    project: str | None
    data: dict[str, Value]
    step: int | None
    weight: float
    finish: bool


def checked(data: dict[str, Any], limits: Limits) -> dict[str, Value]:
    """All or nothing: the caller is there to hear of a bad key, unlike a training loop."""
    values = {}
    for key, value in checks.flatten(data, limits):
        try:
            checks.check_key(key, limits)
            values[key] = checks.checked_value(value, limits)
        except (UnloggableError, OverflowError) as error:
            raise RefusedError(f"cannot log {key[:80]!a}: {error}") from None
        if len(values) > limits.keys_per_call:
            raise RefusedError(f"a call may have {limits.keys_per_call} keys", "too_large")
    return values


def greeting(call: JsonLog, now: float) -> Batch:
    writer = hashlib.sha256(f"json/{call.run}".encode()).hexdigest()[:16]
    spec = RunSpec(call.run, call.run, call.project or DEFAULT_PROJECT, keyless=dict.fromkeys(AUTOMATIC, Destination()))
    hello = Hello(writer, spec, "guest", 0, socket.gethostname(), os.getpid(), now, "json")
    return Batch(call.run, writer, 0, hello=hello, drained=True)


def fill(batch: Batch, call: JsonLog, recorder: Recorder, now: float) -> None:
    """Continue that writer's stream. With no step, each key counts on from its last in the run."""
    known = recorder.writers.get(batch.writer)
    batch.start = known.position if known else 0
    by_step: dict[int, dict[str, Value]] = {}
    for key, value in call.data.items():
        by_step.setdefault(recorder.next_step(key) if call.step is None else call.step, {})[key] = value
    for step, data in by_step.items():
        record = Values(batch.start + len(batch.data), now, step, call.weight, data)
        batch.data += records.frame(records.encode(record), records.salt_of(batch.writer))
    batch.status = Status(ending=Ending("finished", now) if call.finish else None)

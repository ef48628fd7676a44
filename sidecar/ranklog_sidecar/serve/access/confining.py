"""Holds a job's token to adding to its run. Where the run goes, and with which keys, is the home's owner's to say."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec import structs

from ranklog._base import suppress, write_private
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Batch, Destination, ReportExit, RunSpec, Sync

from ...ingest.inbox import QueuedRequest
from ...ingest.recorder import Recorder
from ...store import LOCAL, RunDir

HARMLESS_FIELDS = (
    "id", "name", "project", "named", "tags", "group", "notes", "job_type", "job",
    "grace", "silent_after", "stalled_after", "written_for", "whole_rows", "privacy", "has_engines_group",
    "only_watches",
)  # fmt: skip
"""What is kept of the spec in a token's hello. A field that is added later is left out until it is listed here."""


class _Brought(NamedTuple):
    """The backends that a request names, and their keys."""

    backends: Mapping[BackendName, Destination]
    keys: Mapping[BackendName, str]


class Confinement:
    """For one run's worker.

    A token may bring back a key that the owner gave for this run before. The daemon deletes keys after a delivery,
    and when the job restarts, the only rank that calls the tracker may be on another node.
    """

    def __init__(self, run: RunDir) -> None:
        self._run = run
        self._path = run.path / "keys.sha256"
        self._named: dict[str, set[BackendName]] = {}
        """The backends that each of the token's writers would have chosen."""

    def confine(self, task: QueuedRequest) -> QueuedRequest:
        request = task.request
        if not task.by_token:
            return task
        if isinstance(request, ReportExit):
            request = structs.replace(request, backends={}, keys={})
        elif isinstance(request, Batch) and (hello := request.hello):
            self._named[request.writer] = set(hello.run.destinations)
            spec = RunSpec(**{field: getattr(hello.run, field) for field in HARMLESS_FIELDS})
            request = structs.replace(request, hello=structs.replace(hello, run=spec, by_token=True), keys={})
        return task._replace(request=request)

    def remember_keys(self, tasks: Iterable[QueuedRequest]) -> None:
        """Note the hashes of the keys that the owner gives."""
        given: set[str] = set()
        for task in tasks:
            if self._run.user == LOCAL.name and not task.by_token:
                backends, keys = _brought(task)
                given |= {self._hash(name, backends[name], keys[name]) for name in keys.keys() & backends.keys()}
        if given and not given <= (known := self._known()):
            with suppress(OSError):  # a full disk must not fail a batch that is committed
                write_private(self._path, "\n".join(sorted(known | given)).encode())

    def returned_keys(self, tasks: Iterable[QueuedRequest], spec: RunSpec) -> dict[BackendName, str]:
        """The keys that a token brings and that the owner gave before, for the same URL."""
        offered = [pair for task in tasks if task.by_token for pair in _brought(task).keys.items()]
        known = self._known() if offered else set()
        return {
            name: key
            for name, key in offered
            if name in spec.destinations and self._hash(name, spec.destinations[name], key) in known
        }

    def notices(self, task: QueuedRequest, recorder: Recorder) -> dict[str, str]:
        """Tell a rank of a backend that it named in vain, once the daemon's own node has had its say."""
        batch = task.request
        if not isinstance(batch, Batch):
            return {}
        unheeded = self._named.get(batch.writer, set()) - recorder.state.spec.destinations.keys()
        if not unheeded or not (batch.status.ending or _has_owners_rank(recorder)):
            return {}
        return {
            f"{name} unheeded": f"{name}: this rank names it, but no rank on the daemon's node does, and only those "
            f"say where a run goes. The journal has it all; `ranklog sync --to {name}` sends it."
            for name in unheeded
        }

    def _known(self) -> set[str]:
        try:
            return set(self._path.read_text(errors="replace").split())
        except OSError:
            return set()

    def _hash(self, name: BackendName, to: Destination, key: str) -> str:
        return hashlib.sha256(msgspec.msgpack.encode([self._run.path.name, name, to.url, key])).hexdigest()


def _brought(task: QueuedRequest) -> _Brought:
    request = task.request
    if isinstance(request, Sync | ReportExit):
        return _Brought(request.backends, request.keys)
    if isinstance(request, Batch) and request.hello:
        return _Brought(request.hello.run.destinations, request.keys)
    return _Brought({}, {})


def _has_owners_rank(recorder: Recorder) -> bool:
    return any(w.hello.role == "rank" and not w.hello.by_token and not w.ending for w in recorder.writers.values())

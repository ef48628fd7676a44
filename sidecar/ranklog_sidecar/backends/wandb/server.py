"""The requests that go to W&B past its SDK."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import httpx

from ranklog._base import suppress

from ..interface import BackendError, BusyError, Target, explain_status
from .mark import MARK

_TRUSTED = httpx.create_ssl_context()
httpx.HTTPTransport(verify=_TRUSTED).close()
"""Both now, since exporters are forked after this import, and then share the certificates and httpx's lazy imports."""

# The queries by which the SDK itself resumes a run and reads its rows and files, and the mutations by which it
# uploads a file and alerts.
_RESUME_STATUS = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) {
        bucket(name: $name, missingOk: true) { config groupName historyTail historyLineCount }
    }
}"""
_HISTORY = """query HistoryPage($entity: String!, $project: String!, $run: String!,
        $minStep: Int64!, $maxStep: Int64!, $pageSize: Int!) {
    project(name: $project, entityName: $entity) {
        run(name: $run) { history(minStep: $minStep, maxStep: $maxStep, samples: $pageSize) }
    }
}"""
_FILES = """query RunFiles($project: String!, $entity: String!, $name: String!, $fileNames: [String] = []) {
    project(name: $project, entityName: $entity) {
        run(name: $name) { files(names: $fileNames) { edges { node { name md5 directUrl } } } }
    }
}"""
_CREATE_FILES = """mutation CreateRunFiles($entity: String!, $project: String!, $run: String!, $files: [String!]!) {
    createRunFiles(input: {entityName: $entity, projectName: $project, runName: $run, files: $files}) {
        uploadHeaders files { uploadUrl }
    }
}"""
_ALERT = """mutation NotifyScriptableRunAlert($entityName: String!, $projectName: String!, $runName: String!,
        $title: String!, $text: String!, $severity: AlertSeverity, $waitDuration: Duration) {
    notifyScriptableRunAlert(input: {entityName: $entityName, projectName: $projectName, runName: $runName,
        title: $title, text: $text, severity: $severity, waitDuration: $waitDuration}) { success }
}"""

_MOST_ROWS = 100_000
_GONE = 404, 410

RowTimes = Callable[[Sequence[int]], Mapping[int, float | None]]
"""For some ascending steps, the times of the rows that the server has there."""


class RemoteRun(NamedTuple):
    """How far the server has the run."""

    next_step: int
    """The first step that the server lacks."""
    is_exact: bool
    """False if it has the run but names no last step. Then `next_step` is only the least that it can be."""
    last_time: float | None
    mark: str | None
    """Ours, from the run's config."""
    exists: bool
    has_group: bool = False


class Server:
    """One run's requests to a W&B server."""

    def __init__(self, url: str, target: Target) -> None:
        self.entity = target.destination.owner
        self.project = target.project
        self._id = target.id
        self._http = client(url, target.key, target.timeout / 4)

    def remote_run(self) -> RemoteRun:
        reply = self._ask(_RESUME_STATUS, project=self.project, entity=self.entity, name=self._id)
        return remote_run_of((reply.get("model") or {}).get("bucket") or {})

    def row_times(self, steps: Sequence[int]) -> dict[int, float | None]:
        span = {"minStep": steps[0], "maxStep": steps[-1] + 1, "pageSize": min(steps[-1] + 1 - steps[0], _MOST_ROWS)}
        reply = self._ask(_HISTORY, project=self.project, entity=self.entity, run=self._id, **span)
        lines = ((reply.get("project") or {}).get("run") or {}).get("history") or []
        return {row["_step"]: row.get("_timestamp") for row in map(json.loads, lines)}

    def md5_of(self, file: str) -> str | None:
        return self._about(file).get("md5")

    def content_of(self, file: str) -> Iterator[bytes]:
        """Nothing if it has gone. The URL is signed and may be any host's, so the key does not go with it."""
        if not (url := self._about(file).get("directUrl")):
            return
        try:
            with self._http.stream("GET", url, auth=None, follow_redirects=True) as response:
                if response.is_success:
                    yield from response.iter_bytes()
                elif response.status_code not in _GONE:
                    raise BusyError(f"W&B's storage answered {response.status_code} to a download of {file}")
        except httpx.HTTPError as error:
            raise BusyError(f"W&B's storage cannot be reached: {type(error).__name__}") from None

    def stream_file(self, file: str, size: int, chunks: Iterator[bytes]) -> None:
        """The steps of the SDK's own upload, which takes only a file on the disk."""
        reply = self._ask(_CREATE_FILES, project=self.project, entity=self.entity, run=self._id, files=[file])
        slot = reply["createRunFiles"]
        url = slot["files"][0]["uploadUrl"]
        headers = dict(header.split(":", 1) for header in slot["uploadHeaders"]) | {"Content-Length": str(size)}
        key = self._http.auth if url.startswith("/") else None  # any other is signed, and may be any host's
        try:
            self._http.request("PUT", url, content=chunks, headers=headers, auth=key).raise_for_status()
            self._upload({"uploaded": [file]}).raise_for_status()  # a self-hosted server lists it only after this
        except httpx.HTTPStatusError as error:
            raise BusyError(f"W&B answered {error.response.status_code} to an upload of {file}") from None
        except httpx.HTTPError as error:
            raise BusyError(f"W&B's storage cannot be reached: {type(error).__name__}") from None

    def alert(self, title: str, text: str, level: str, wait: float) -> None:
        place = {"entityName": self.entity, "projectName": self.project, "runName": self._id}
        self._ask(_ALERT, **place, title=title, text=text, severity=level, waitDuration=int(wait * 1000))

    def takes_uploads(self) -> bool:
        return self._upload({}).is_success

    def end_with(self, summary: dict[str, Any], exit_code: int) -> None:
        """Repeat the SDK's last upload with another summary. The run is whole without it, so it is tried once."""
        files = {"wandb-summary.json": {"offset": 0, "content": [json.dumps(summary)]}}
        with suppress(httpx.HTTPError):
            self._upload({"files": files, "complete": True, "exitcode": exit_code})

    def _about(self, file: str) -> dict[str, str]:
        reply = self._ask(_FILES, project=self.project, entity=self.entity, name=self._id, fileNames=[file])
        listed = ((reply.get("project") or {}).get("run") or {}).get("files") or {}
        return next((edge["node"] for edge in listed.get("edges", ()) if edge["node"]["name"] == file), {})

    def _upload(self, body: dict[str, Any]) -> httpx.Response:
        return self._http.post(f"/files/{self.entity}/{self.project}/{self._id}/file_stream", json=body)

    def _ask(self, query: str, **variables: object) -> Any:
        return ask(self._http, query, variables)


def client(url: str, key: str | None, timeout: float) -> httpx.Client:
    return httpx.Client(base_url=url, auth=("api", key or ""), timeout=timeout, verify=_TRUSTED)


def ask(http: httpx.Client, query: str, variables: Mapping[str, object]) -> Any:
    try:
        response = http.post("/graphql", json={"query": query, "variables": variables})
    except httpx.HTTPError as error:
        url = str(http.base_url).rstrip("/")
        raise BusyError(f"W&B cannot be reached at {url}: {error or type(error).__name__}") from None
    if (status := response.status_code) == 429 or status >= 500:
        reset = response.headers.get("RateLimit-Reset", "")
        wait = min(int(reset), 300) if status == 429 and reset.isdecimal() else 0
        raise BusyError(explain_status("W&B", status), throttled=status == 429, retry_after=wait)
    if status != 200:
        raise BackendError(explain_status("W&B", status))
    reply = response.json()
    if reply.get("errors"):
        raise BackendError(f"W&B answered: {reply['errors'][0].get('message')}")
    return reply["data"]


def remote_run_of(bucket: Mapping[str, Any]) -> RemoteRun:
    tail = json.loads(bucket.get("historyTail") or "[]")
    last = json.loads(tail[-1]) if tail else {}
    mark = json.loads(bucket.get("config") or "{}").get(MARK, {}).get("value")
    return RemoteRun(
        next_step=last["_step"] + 1 if "_step" in last else bucket.get("historyLineCount") or 0,
        is_exact="_step" in last or not bucket,
        last_time=last.get("_timestamp") if "_step" in last else None,
        mark=mark if isinstance(mark, str) else None,
        exists=bool(bucket),
        has_group=bool(bucket.get("groupName")),
    )


def check_key(url: str, key: str) -> None:
    try:
        response = httpx.post(
            f"{url.rstrip('/')}/graphql", json={"query": "query Viewer { viewer { id } }"}, auth=("api", key)
        )
        status = response.status_code
        if response.is_success:
            status = 200 if response.json()["data"]["viewer"] else 401
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise BackendError(f"W&B does not answer at {url} ({error}); check WANDB_BASE_URL and any proxy") from None
    if status != 200:
        raise BackendError(explain_status("W&B", status))

"""A loopback stand-in for the W&B server: enough for the real SDK in online mode.

    with StandIn() as server:
        run = wandb.init(id="r", settings=wandb.Settings(base_url=server.url, api_key="a" * 40))
        ...
        server.runs["r"].history

`server.fail["file_stream"] = 503` answers that operation (or "*") with a status until removed; "hang"
never answers, and "lost_ack" stores the request and then hangs up. An upload with `server.poison` in one of
`server.poisoned_streams` gets a 400. So does a run whose group or job type is too long, and an id in `server.deleted`
gets a 409, both in the real service's words. `server.withheld` replaces fields of what it tells about a run.
`server.watch(op, body, taken)` is called before and after each request takes effect; it may block, or hang up by
raising a ConnectionError.
It models what the client expects, not the real backend: runs are keyed by id alone, and any key but
those in `server.bad_keys` is accepted.
In `history` a line sent to a used offset overwrites it; count duplicates in `received`.
Rows with no step, as in shared mode, are numbered in the order of their arrival.
Artifacts and `wandb.Api` are modelled as far as uploading, using, linking and reading a run back go.
An unknown mutation gets a 400.
"""

import base64
import gzip
import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from tests.support.serving import InBackground

HISTORY, EVENTS, OUTPUT = "wandb-history.jsonl", "wandb-events.jsonl", "output.log"
SUMMARY = "wandb-summary.json"
LONGEST = {"groupName": 128, "jobType": 64}


@dataclass
class Run:
    fields: dict = field(default_factory=dict)  # latest UpsertBucket variables
    streams: dict[str, dict[int, str]] = field(default_factory=dict)  # file -> offset -> line
    received: list[dict] = field(default_factory=list)  # every history row, resent ones too
    files: dict[str, bytes] = field(default_factory=dict)
    alerts: list[dict] = field(default_factory=list)
    api_keys: set[str] = field(default_factory=set)
    exit_code: int | None = None
    preempting: bool = False
    stopped: bool = False  # set to press the UI's Stop button

    def lines(self, name: str) -> list[str]:
        return [line for _, line in sorted(self.streams.get(name, {}).copy().items())]

    @property
    def history(self) -> list[dict]:
        return [json.loads(line) for line in self.lines(HISTORY)]

    def series(self, key: str) -> list[tuple]:
        """(training step, value) of every row that was received with the key, resent ones too."""
        return [(row.get("global_step", row["_step"]), row[key]) for row in list(self.received) if key in row]

    @property
    def summary(self) -> dict:
        return json.loads((self.lines(SUMMARY) or ["{}"])[-1])

    @property
    def config(self) -> dict:
        return {k: v["value"] for k, v in json.loads(self.fields.get("config", "{}")).items()}


class StandIn(InBackground, ThreadingHTTPServer):
    def __init__(self, port: int = 0, host: str = "127.0.0.1"):
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.runs: dict[str, Run] = {}
        self.fail: dict[str, int | str] = {}
        self.bad_keys: set[str] = set()
        self.poison: str | None = None
        self.poisoned_streams = {HISTORY}
        self.deleted: set[str] = set()
        self.withheld: dict[str, object] = {}
        self.artifacts: list[dict] = []  # CreateArtifact's input, with "files" and "committed"
        self.uses: list[tuple[str, str]] = []  # (run, artifact's id)
        self.links: list[tuple[str, str]] = []  # (artifact's id, collection)
        self.trials: list[dict] = []  # the commands that a sweep's agent has yet to get
        self.calls: list[str] = []
        self.watch = lambda op, body, taken: None
        self.lock = threading.Lock()

    def __exit__(self, *exc):
        self.fail.clear()
        super().__exit__(*exc)

    def objection(self, op: str, args: dict) -> tuple[int, str] | None:
        if op != "UpsertBucket":
            return None
        if (name := args.get("name") or args["id"]) in self.deleted:
            return 409, f"run {name} was previously created and deleted; try a new run name"
        for name, most in LONGEST.items():
            if len(args.get(name) or "") > most:
                return 400, f"invalid parameters: {most} limit exceeded for {name[0].upper()}{name[1:]}"
        return None

    def graphql(self, op: str, args: dict, key: str) -> dict:
        match op:
            case "Viewer" | "GetViewer" | "GetDefaultEntity":
                viewer = {"id": "u", "entity": "lab", "username": "tester", "flags": "{}"}
                return {"viewer": viewer, "serverInfo": {"cliVersionInfo": {"max_cli_version": "0.21.0"}}}
            case "ProbeServerCapabilities":  # an older SDK's
                names = {
                    "QueryType": "serverInfo",
                    "ServerInfoType": "cliVersionInfo",
                    "MutationType": "createRunFiles",
                }
                return {type: {"fields": [{"name": name}]} for type, name in names.items()}
            case "ServerFeaturesQuery":
                return {"serverInfo": {"features": [{"name": "EXPAND_DEFINED_METRIC_GLOBS", "isEnabled": True}]}}
            case "InputFields":  # an older SDK asks what CreateArtifactInput takes
                return {"TypeInfo": {"inputFields": [{"name": "ttlDurationSeconds"}, {"name": "tags"}]}}
            case "UpsertBucket":
                name = args.get("name") or args["id"]
                run = self.runs.setdefault(name, Run())
                run.fields.update({k: v for k, v in args.items() if v is not None})
                run.api_keys.add(key)
                entity = {"name": run.fields.get("entity") or "lab"}
                project = {"name": run.fields.get("project") or "uncategorized", "entity": entity}
                return {"upsertBucket": {"bucket": self._bucket(name) | {"project": project}}}
            case "RunResumeStatus":
                known = args["name"] in self.runs
                return {"model": {"bucket": self._bucket(args["name"]) if known else None}}
            case "RunStoppedStatus":
                return {"project": {"run": {"stopped": self.runs[args["runId"]].stopped}}}
            case "NotifyScriptableRunAlert":
                self.runs[args["runName"]].alerts.append(args)
                return {"notifyScriptableRunAlert": {"success": True}}
            case "CreateRunFiles":
                base = f"{self.url}/upload/{quote(args['run'])}"
                files = [{"name": f, "uploadUrl": f"{base}/{quote(f)}"} for f in args["files"]]
                return {"createRunFiles": {"runID": args["run"], "uploadHeaders": [], "files": files}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                busy = any(json.loads(args["runState"]).values())
                commands = [self.trials.pop(0)] if self.trials and not busy else []
                return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
            case "ArtifactType":
                return {"project": None}
            case "CreateArtifact":
                self.artifacts.append(args["input"] | {"files": {}, "committed": False})
                artifact = {"id": str(len(self.artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                id = args.get("artifactID") or args["artifactManifestID"]
                manifest = {"id": id, "file": {"id": id, **self._slot(id, "wandb_manifest.json")}}
                return {op[0].lower() + op[1:]: {"artifactManifest": manifest}}
            case "CreateArtifactFiles":
                edges = [
                    {"node": {**self._slot(file["artifactID"], file["name"]), "artifact": {"id": file["artifactID"]}}}
                    for file in args.get("input", args)["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.artifacts[int(args["artifactID"])]["committed"] = True
                return {"commitArtifact": {"artifact": {"id": args["artifactID"], "digest": "d"}}}
            case "ArtifactByID" | "ArtifactByIDShort":
                return {"artifact": self._membership(args["id"])["artifact"]}
            case "ArtifactMembershipByName":  # always the newest
                name = args["name"].partition(":")[0]
                ids = [id for id, each in enumerate(self.artifacts) if each["artifactCollectionName"] == name]
                ids = [id for id in ids if self.artifacts[id]["committed"]]
                return {"project": {"artifactCollectionMembership": self._membership(ids[-1]) if ids else None}}
            case "UseArtifact":
                given = args.get("input") or args
                self.uses.append((given["runName"], given["artifactID"]))
                return {"useArtifact": {"artifact": {"id": given["artifactID"], "digest": "d"}}}
            case "LinkArtifact":
                given = args["input"]
                self.links.append((given["artifactID"], given["artifactPortfolioName"]))
                return {"result": {"versionIndex": 0, "artifactMembership": self._membership(given["artifactID"])}}
            case "Run" | "RunHistoryKeys" | "RunParquetHistory" | "HistoryPage" | "RunFiles" | "RunOutputArtifacts":
                name = args.get("name") or args.get("runName") or args["run"]
                return {"project": {"run": self._read(op, name, args) if name in self.runs else None}}
        return {}

    def _read(self, op: str, name: str, args: dict) -> dict:
        """Nothing is ever exported to Parquet, so the SDK reads all rows as live ones."""
        run = self.runs[name]
        match op:
            case "RunParquetHistory":
                return {"parquetHistory": {"parquetUrls": [], "liveData": []}}
            case "HistoryPage":
                steps = range(args["minStep"], args["maxStep"])
                return {"history": [line for line in run.lines(HISTORY) if json.loads(line)["_step"] in steps]}
            case "RunFiles":
                nodes = (
                    {
                        "name": file,
                        "sizeBytes": len(data),
                        "md5": base64.b64encode(hashlib.md5(data).digest()).decode(),
                        "directUrl": f"{self.url}/download/{quote(name)}/{quote(file)}",
                    }
                    for file, data in run.files.items()
                )
                return {"fileCount": len(run.files), "files": _page_of(nodes)}
            case "RunOutputArtifacts":
                own = [(id, each) for id, each in enumerate(self.artifacts) if each["runName"] == name]
                own = [(id, each) for id, each in own if each["committed"]]  # the SDK can read no other
                return {"artifacts": _page_of(_artifact_node(id, each) for id, each in own)}
        keys = {"lastStep": run.history[-1]["_step"]} if run.history else None
        return self._bucket(name) | {"state": "finished", "projectId": "1", "historyKeys": keys}

    def _membership(self, id: int | str) -> dict:
        """An artifact's version is its place among all artifacts."""
        node = _artifact_node(int(id), self.artifacts[int(id)])
        collection = node["artifactSequence"] | {"__typename": "ArtifactSequence"}
        artifact = node | {"__typename": "Artifact", "artifactSequence": collection}
        shared = {name: node[name] for name in ("id", "versionIndex", "createdAt", "aliases")}
        own = {"__typename": "ArtifactCollectionMembership", "artifactCollection": collection, "artifact": artifact}
        return shared | own

    def _slot(self, artifact: str, name: str) -> dict:
        return {"uploadUrl": f"{self.url}/artifact/{artifact}/{quote(name)}", "uploadHeaders": []}

    def _bucket(self, name: str) -> dict:
        run = self.runs[name]
        return (
            {
                "id": name,
                "name": name,
                "displayName": run.fields.get("displayName", name),
                "tags": run.fields.get("tags", []),
                "notes": run.fields.get("notes"),
                "groupName": run.fields.get("groupName"),
                "config": run.fields.get("config", "{}"),
                "wandbConfig": '{"t": {}}',  # without "t" the SDK treats the run as never started
                "summaryMetrics": json.dumps(run.summary),
                "historyLineCount": len(run.lines(HISTORY)),
                "eventsLineCount": len(run.lines(EVENTS)),
                "logLineCount": len(run.lines(OUTPUT)),
                "historyTail": json.dumps(run.lines(HISTORY)[-1:]),
                "eventsTail": json.dumps(run.lines(EVENTS)[-1:]),
            }
            | self.withheld
        )

    def file_stream(self, name: str, body: dict, key: str) -> dict:
        run = self.runs[name]
        run.api_keys.add(key)
        for file, chunk in body.get("files", {}).items():
            lines = dict(enumerate(chunk["content"], chunk["offset"]))
            if file == HISTORY and any("_step" not in json.loads(line) for line in lines.values()):
                rows = enumerate(map(json.loads, lines.values()), len(run.lines(HISTORY)))
                lines = {step: json.dumps(row | {"_step": step}) for step, row in rows}
            run.streams.setdefault(file, {}).update(lines)
            if file == HISTORY:
                run.received += map(json.loads, lines.values())
        run.preempting |= body.get("preempting", False)
        if body.get("complete"):
            run.exit_code = body.get("exitcode", 0)
        return {"exitcode": None, "limits": {}, "stopped": run.stopped}


def _page_of(nodes) -> dict:
    edges = [{"node": node, "cursor": str(number)} for number, node in enumerate(nodes)]
    return {"totalCount": len(edges), "edges": edges, "pageInfo": {"endCursor": None, "hasNextPage": False}}


def _artifact_node(id: int, artifact: dict) -> dict:
    project = {"id": "p", "internalId": "p", "name": artifact["projectName"], "entity": {"name": "lab"}}
    unset = ("description", "metadata", "historyStep", "commitHash", "updatedAt")
    return dict.fromkeys(unset) | {
        "id": str(id),
        "artifactSequence": {"name": artifact["artifactCollectionName"], "project": project},
        "versionIndex": id,
        "artifactType": {"name": artifact["artifactTypeName"]},
        "ttlDurationSeconds": -2,
        "ttlIsInherited": False,
        "tags": [],
        "aliases": [],
        "state": "COMMITTED",
        "size": sum(map(len, artifact["files"].values())),
        "fileCount": len(artifact["files"]),
        "digest": artifact["digest"],
        "createdAt": "2026-01-01T00:00:00",
    }


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:  # the sender died in mid-request
            return
        if self.headers.get("Content-Encoding") == "gzip":
            raw = gzip.decompress(raw)
        parts = unquote(self.path).split("/")[1:]
        op = {"files": "file_stream"}.get(parts[0], parts[0])
        body = json.loads(raw) if op in ("graphql", "file_stream") else {}
        if op == "graphql":
            named = re.search(r"(?:query|mutation)\s+(\w+)", body["query"])
            op = named[1] if named else "Viewer"  # an older SDK checks its key by a query with no name
        self.server.calls.append(op)
        if (fault := self._fault(op)) == "hang":
            while self._fault(op) == "hang":
                time.sleep(0.05)
            return
        self.server.watch(op, body, False)
        with self.server.lock:
            status, reply = self._route(parts, op, body, raw, fault)
        self.server.watch(op, body, True)
        if fault == "lost_ack":
            return
        payload = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_PUT = do_POST  # noqa: N815

    def do_GET(self):
        """As a bucket's signed URL, which takes no other credentials."""
        op, run, name = (unquote(self.path).split("/", 3) + 2 * [""])[1:4]
        self.server.calls.append(op)
        status = self._fault(op) or (400 if "Authorization" in self.headers else 200)
        content = self.server.runs[run].files.get(name) if op == "download" else None
        if content is None or status != 200:
            self.send_error(status if isinstance(status, int) and status != 200 else 404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _fault(self, op: str) -> int | str | None:
        return self.server.fail.get(op) or self.server.fail.get("*")

    def _route(self, parts: list[str], op: str, body: dict, raw: bytes, fault: int | str | None) -> tuple[int, dict]:
        server = self.server
        basic = self.headers.get("Authorization", "").removeprefix("Basic ")
        key = base64.b64decode(basic).decode().partition(":")[2]
        chunks = (chunk for name, chunk in body.get("files", {}).items() if name in server.poisoned_streams)
        rows = [row for chunk in chunks for row in chunk["content"]]
        if key in server.bad_keys:
            fault = 401
        elif server.poison and any(server.poison in row for row in rows):
            fault = 400
        if isinstance(fault, int):
            return fault, {"errors": [{"message": f"stand-in answered {fault}"}]}
        if objection := server.objection(op, body.get("variables") or {}):
            return objection[0], {"errors": [{"message": objection[1]}]}
        match parts:
            case ["graphql"]:
                data = server.graphql(op, body.get("variables") or {}, key)
                if not data and re.match(r"\s*mutation", body["query"]):
                    return 400, {"errors": [{"message": f"{op} is not in the stand-in"}]}
                return 200, {"data": data}
            case ["files", _entity, _project, name, "file_stream"]:
                return 200, server.file_stream(name, body, key)
            case ["upload", name, *path]:
                server.runs[name].files["/".join(path)] = raw
                return 200, {}
            case ["artifact", id, *path]:
                server.artifacts[int(id)]["files"]["/".join(path)] = raw
                return 200, {}
        return 404, {}

    def log_message(self, *args):
        pass

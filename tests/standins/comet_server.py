"""A loopback stand-in for the Comet backend, enough for comet_ml 3.59.1 online.

    with StandIn() as server:
        env["COMET_URL_OVERRIDE"] = server.url
        ...                              # run the real SDK, API key "test-key"
        server.experiments[key].metrics

`server.faults` maps a route fragment to an HTTP status ("" matches every route),
or to "drop" (hang up unprocessed), "lost_ack" (store, then hang up) or "hang".
A batch with a metric named `server.poison` gets a 400, and one that comes less
than `server.batch_interval` seconds after the last gets a 429. An asset past
its type's count in `server.most_assets` is refused with the SDK's code for that.
`server.users` maps each API key to a user, whose default workspace has the
same name. Experiment keys are global, and only a workspace's members get in.
`server.watch(route, args, taken)` is called before and after each request takes
effect; it may block, or hang up by raising a ConnectionError.

It records what the SDK sends. Its replies are inferred from the client, so it
says nothing of how the real service de-duplicates, samples or derives state.
"""

import gzip
import itertools
import json
import math
import re
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from email.parser import BytesParser
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.serving import InBackground

BAD_KEY, NO_ACCESS, ALREADY_EXISTS = 90212, 90210, 90999  # the SDK's sdk_error_code values
NO_WORKSPACE, NO_ARTIFACT = 90219, 624523
LIMIT_REACHED = {"image": 7000001, "text-sample": 7000012, "histogram3d": 7000013, "video": 7000018}


@dataclass
class Experiment:
    metrics: list = field(default_factory=list)
    params: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)
    uploads: list = field(default_factory=list)
    scenes: list = field(default_factory=list)
    writes: list = field(default_factory=list)  # every other write, as (route, body)
    alive: bool = False
    crashed: bool = False
    error: str | None = None
    tags: set = field(default_factory=set)
    project: str | None = None
    workspace: str = "tester"
    user: str = "tester"

    def series(self, name):
        return [(m["step"], m["metricValue"]) for m in list(self.metrics) if m["metricName"] == name]


class StandIn(InBackground, ThreadingHTTPServer):
    def __init__(self, port=0, api_key="test-key", host="127.0.0.1"):
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}/clientlib/"
        self.users = {api_key: "tester"}
        self.closed_workspaces = set()
        self.most_assets = {"text-sample": 500}
        self.experiments = {}
        self.artifacts = {}
        self.contents = {}  # by their hashes
        self.notifications = []  # the titles of those that were sent while an experiment ran
        self.faults = {}
        self.hits = Counter()
        self.poison = None
        self.batch_interval = 0.0
        self._last_batch = 0.0
        self.watch = lambda route, args, taken: None
        self.lock = threading.Lock()

    def __exit__(self, *exc):
        self.faults.clear()
        super().__exit__(*exc)

    def answer(self, route, args, api_key):
        """Return (status, JSON body); `args` merges the query string and the body."""
        if route == "isAlive/ver":
            return 200, {"version": "4.99.0"}
        if route.endswith("notification/experiment"):
            self.notifications += [args["title"]] if args["status"] == "running" else []
            return 200, {}
        if route.endswith(("health/ping", "mark-not-throttled")):
            return 200, {}
        if (user := self.users.get(api_key)) is None:
            return 400 if route.startswith("logger/") else 401, {"sdk_error_code": BAD_KEY, "msg": "bad key"}

        if route == "account-details":
            return 200, {"userName": user, "defaultWorkspaceName": user}
        key = args.get("experimentKey") or args.get("experimentId") or args.get("previousExperiment")
        if route in ("artifacts/get", "artifacts/version/files"):
            return self._artifact(route, args)
        if route == "logger/add/run":
            if key in self.experiments and not args.get("getOrCreateEnabled"):
                return 400, {"sdk_error_code": ALREADY_EXISTS, "msg": "exists"}
            if (workspace := args.get("teamName") or user) in self.closed_workspaces:
                return 400, {"sdk_error_code": NO_WORKSPACE, "msg": "no such workspace"}
            self.experiments.setdefault(key, Experiment(project=args["projectName"], workspace=workspace, user=user))
        exp = self.experiments.get(key)
        if exp is None or exp.workspace in set(self.users.values()) - {user}:
            return 400, {"sdk_error_code": NO_ACCESS, "msg": "no such experiment"}

        if route in ("logger/add/run", "logger/get/run"):
            return 200, {"runId": key, "project_id": "p", "focusUrl": self.url, "lastOffset": 0}
        if route == "status-report/update":
            exp.alive = args["is_alive"]
            return 200, {"is_alive_beat_duration_millis": 10_000, "gpu_monitor_interval_millis": 60_000}
        if route == "experiment/metadata":
            place = {"workspaceName": exp.workspace, "projectName": exp.project, "projectId": "p"}
            return 200, {"experimentKey": key, "userName": exp.user} | place
        if route == "experiment/tags":
            return 200, {"tags": []}
        if route == "experiment/metrics/get-metric":
            points = [m for m in exp.metrics if _shown_name(m) == args["metricName"]]
            return 200, {"metrics": [point | {"metricValue": str(point["metricValue"])} for point in points]}
        if route == "experiment/metrics/summary":
            latest = {_shown_name(m): m for m in exp.metrics}
            return 200, {"values": [_summary(point) for point in latest.values()]}
        if route == "experiment/asset/list":
            if args.get("type") == "3d-image":
                return 200, {"assets": exp.scenes}
            return 200, {"assets": [_listed(upload) for upload in exp.uploads if "artifactVersionId" not in upload]}
        if route == "experiment/asset/get-asset":
            name = next(upload["fileName"] for upload in exp.uploads if upload.get("assetId") == args["assetId"])
            newest = next(upload for upload in reversed(exp.uploads) if upload.get("fileName") == name)
            return 200, self.contents[newest["sha256"]]
        if route == "asset/3d-limits":
            return 200, {"maxPoints": 1000, "maxBoxes": 1000}
        if route == "asset":
            exp.writes.append((route, args))
            exp.scenes.append({"assetId": uuid.uuid4().hex, "fileName": args["userFileName"]})
            return 200, {"assetId": exp.scenes[-1]["assetId"]}
        if route == "experiment/html":
            return 200, {"html": "".join(body["html"] for route, body in exp.writes if route.endswith("html"))}
        if route == "write/artifacts/upsert":
            exp.writes.append((route, args))
            versions = self.artifacts.setdefault(args["artifactName"], [])
            number, id = f"{len(versions) + 1}.0.0", uuid.uuid4().hex
            versions.append(
                {"artifactVersionId": id, "version": number, "metadata": args["versionMetadata"], "state": None}
            )
            return 200, {"artifactId": args["artifactName"], "artifactVersionId": id}
        if route == "write/artifacts/state":
            for version in itertools.chain(*self.artifacts.values()):
                if version["artifactVersionId"] == args["artifactVersionId"]:
                    version["state"] = args["state"]
        if route == "experiment/log-other":
            return 200, {"values": [{"name": name, "valueCurrent": str(value)} for name, value in exp.others.items()]}

        if route == "batch/logger/experiment/metric":
            if any(m["metricName"] == self.poison for m in args["values"]):
                return 400, {"msg": "bad metric"}
            if time.monotonic() - self._last_batch < self.batch_interval:
                return 429, {"msg": "slow down"}
            self._last_batch = time.monotonic()
            exp.metrics += args["values"]
        elif route == "write/experiment/metric":
            exp.metrics.append(args)
        elif route == "batch/logger/experiment/parameter":
            exp.params.update({p["parameterName"]: p["parameterValue"] for p in args["values"]})
        elif route == "write/experiment/log-other":
            exp.others[args["key"]] = args["value"]
        elif route.endswith("/upload"):
            kind = args.get("type")
            if sum(upload.get("type") == kind for upload in exp.uploads) >= self.most_assets.get(kind, math.inf):
                return 400, {"sdk_error_code": LIMIT_REACHED[kind], "msg": f"the limit of {kind} assets is reached"}
            exp.uploads.append({"route": route, **args})
        elif route.startswith(("write/", "tags/", "status-report/", "symlink/", "asset/")):
            if "hasCrashed" in args:
                exp.crashed, exp.error = args["hasCrashed"], args.get("error")
            exp.tags.update(args.get("addedTags", ()))
            exp.writes.append((route, args))
        else:
            return 404, {"msg": "not in the stand-in"}
        return 200, {}

    def _artifact(self, route, args):
        if (versions := self.artifacts.get(args["artifactName"])) is None:
            return 400, {"sdk_error_code": NO_ARTIFACT, "msg": "no such artifact"}
        if route == "artifacts/get":
            return 200, {"versions": versions}
        id = next(version["artifactVersionId"] for version in versions if version["version"] == args["version"])
        uploads = [upload for experiment in self.experiments.values() for upload in experiment.uploads]
        return 200, {"files": [_listed(upload) for upload in uploads if upload.get("artifactVersionId") == id]}


def _shown_name(point):
    return "_".join(filter(None, (point.get("context"), point["metricName"])))


def _summary(point):
    return {"name": _shown_name(point), "stepCurrent": point.get("step"), "timestampCurrent": point.get("timestamp")}


def _listed(upload):
    return {
        "assetId": upload.get("assetId") or upload.get("imageId"),
        "fileName": upload.get("fileName"),
        "fileSize": upload["size"],
        "step": int(upload["step"]) if "step" in upload else None,
        "metadata": upload["metadata"] and json.dumps(upload["metadata"]),
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        route = re.sub(r"^/(clientlib/|api/)?(rest/v2/)?", "", url.path)
        args = {**dict(parse_qsl(url.query)), **self._body()}
        args.pop("apiKey", None)
        self.server.hits[route] += 1
        if (fault := self._fault(route)) == "hang":
            while self._fault(route) == "hang":
                time.sleep(0.05)
            return
        self.server.watch(route, args, False)
        with self.server.lock:
            if isinstance(fault, int):
                status, reply = fault, {"msg": "injected fault"}
            elif fault != "drop":
                status, reply = self.server.answer(route, args, self.headers["Authorization"])
        self.server.watch(route, args, True)
        if fault in ("drop", "lost_ack"):
            return
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if status == 429:
            self.send_header("Retry-After-Custom", "1")
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_GET  # noqa: N815

    def _fault(self, route):
        return next((f for part, f in list(self.server.faults.items()) if part in route), None)

    def _body(self):
        size = int(self.headers["Content-Length"] or 0)
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionAbortedError("the sender died in mid-request")
        if raw[:2] == b"\x1f\x8b":
            raw = gzip.decompress(raw)
        kind = self.headers["Content-Type"] or ""
        if not kind.startswith("multipart/"):
            return json.loads(raw or "{}")
        form = BytesParser().parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw)
        parts = {
            p.get_param("name", header="content-disposition"): p.get_payload(decode=True) for p in form.get_payload()
        }
        content = parts.get("file") or parts.get("assetItemContent") or parts.get("thumbnail") or b""
        self.server.contents[sha256(content).hexdigest()] = content
        return json.loads(parts.get("requestParams", "{}")) | {
            "sha256": sha256(content).hexdigest(),
            "size": len(content),
            "metadata": json.loads(parts.get("metadata", "null")),
        }

    def log_message(self, *args):
        pass

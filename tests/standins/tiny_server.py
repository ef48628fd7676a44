"""A loopback server for the backend in tests/plugin.

`server.fail["rows"] = 429` answers that route with a status until removed, and rows with the key `server.poison` get
a 422. It takes the keys in `server.keys`, where None stands for no key, and quotes any other in its refusal.
`server.watch` is called as in the other stand-ins. It stores every row that it gets, so a repeat shows.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.serving import InBackground

KEY = "tinykeytinykeytinykey"


@dataclass
class Run:
    rows: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)  # the latest of all else that it was told
    last: dict = field(default_factory=dict)  # each journal's last entry
    keys: set = field(default_factory=set)

    def series(self, key):
        return [(step, data[key]) for _, step, data in list(self.rows) if key in data]


class StandIn(InBackground, ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys = {KEY}
        self.runs = {}
        self.calls = []
        self.fail = {}
        self.poison = None
        self.watch = lambda route, body, taken: None
        self.lock = threading.Lock()

    def answer(self, route, body, key):
        if key not in self.keys:
            return 401, f"the key {key} is wrong"
        if status := self.fail.get(route):
            return status, "an injected fault"
        if route == "whoami":
            return 200, {}
        if route == "read":
            return (200, {"rows": self.runs[body["run"]].rows}) if body["run"] in self.runs else (404, "no such run")
        run = self.runs.setdefault(body["run"], Run())
        run.keys.add(key)
        if route != "rows":
            run.fields |= body
        elif any(self.poison in data for _, _, data in body["rows"]):
            return 422, "a bad row"
        else:
            run.rows += body["rows"]
            run.last[body["journal"]] = body["rows"][-1][0]
        return 200, {"last": run.last.get(body["journal"], 0), "page": f"{self.url}/runs/{body['run']}"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(size)) < size:  # the sender died in mid-request
            return
        route, body = self.path.lstrip("/"), json.loads(raw)
        self.server.calls.append(route)
        self.server.watch(route, body, False)
        with self.server.lock:
            status, reply = self.server.answer(route, body, self.headers["Authorization"])
        self.server.watch(route, body, True)
        payload = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass

"""A real `mlflow server` on loopback, MLflow's own client for it, and a proxy in front that a test can make fail.

The proxy has `watch`, `poison` and `fail` as the stand-ins have, and `sign_ins` holds each Authorization that it saw.
"""

import contextlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from tests.support.lab import eventually, free_port, only
from tests.support.serving import InBackground


class Server:
    def __init__(self, lab, *options, store="sqlite:///mlflow.db"):
        self._lab, self._options, self._store, self._port = lab, options, store, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.http = httpx.Client(
            base_url=self.url, trust_env=False, timeout=300, limits=httpx.Limits(max_keepalive_connections=0)
        )

    def start(self):
        stores = "--backend-store-uri", self._store, "--artifacts-destination", self._lab.work / "artifacts"
        command = sys.executable, "-m", "mlflow", "server", "--port", self._port, "--workers", 1, *stores
        self._job = self._lab.start(
            *command,
            *self._options,
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            MLFLOW_ALLOW_FILE_STORE="true",
            MLFLOW_ALLOWED_HOST_ADDRESSED_ARTIFACT_SCHEMES="mlflow-artifacts",
        )
        return self

    def is_up(self):
        assert self._job.process.poll() is None, self._job.stderr
        with contextlib.suppress(httpx.HTTPError):
            return self.http.get("/health").is_success
        return False

    def wait(self):
        eventually(self.is_up)
        return self

    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(self.url)


class Proxy(InBackground, ThreadingHTTPServer):
    """Each has an experiment of its own, since the tests of a session share the server."""

    def __init__(self, server, experiment, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.real, self.client, self.experiment = server, server.client(), experiment
        self.poison = self.fail = None
        self.sign_ins = set()
        self.watch = lambda route, body, taken: None

    @property
    def run(self):
        return only(self.client.search_runs([self.client.get_experiment_by_name(self.experiment).experiment_id]))

    def series(self, key):
        return [(each.step, each.value) for each in self.client.get_metric_history(self.run.info.run_id, key)]

    def files(self, into):
        """The run's artifacts, by their paths."""
        root = Path(self.client.download_artifacts(self.run.info.run_id, "", str(into)))
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        size, proxy = int(self.headers["Content-Length"] or 0), self.server
        if len(raw := self.rfile.read(size)) < size:
            return
        route, body = self.path.removeprefix("/api/2.0/mlflow/"), json.loads(raw) if self.command == "POST" else {}
        proxy.sign_ins.add(self.headers["Authorization"])
        proxy.watch(route, body, False)
        for metric in body.get("metrics", ()):
            if metric["key"] == proxy.poison:
                metric["value"] = "no number"  # for the server itself to refuse
                raw = json.dumps(body).encode()
        if proxy.fail and "metrics" in body:
            reply = httpx.Response(proxy.fail)
        else:
            headers = {"Content-Type": self.headers["Content-Type"] or "application/octet-stream"}
            reply = proxy.real.http.request(self.command, self.path, content=raw, headers=headers)
        proxy.watch(route, body, True)
        self.send_response(reply.status_code)
        self.send_header("Content-Length", str(len(reply.content)))
        self.end_headers()
        self.wfile.write(reply.content)

    def do_GET(self):
        self.do_POST()

    def do_PUT(self):
        self.do_POST()

    def log_message(self, *args):
        pass

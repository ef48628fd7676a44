"""MLflow's REST API. Its own client would add seconds of imports to each exporter, and retries that hide an outage."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from ..interface import BackendError, BusyError, RejectedError, StuckError, explain_status

_SIGN_IN = "set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and run `ranklog sync`"


class MissingError(BackendError):
    """The server has no such thing."""


class Server:
    """One tracking server, with one sign-in."""

    def __init__(self, url: str | None, key: str | None, timeout: float) -> None:
        if url is None:
            raise StuckError("there is no server; set MLFLOW_TRACKING_URI and run `ranklog sync`")
        self.url = url.rstrip("/")
        user, colon, secret = (key or "").partition(":")
        headers = {"Authorization": f"Bearer {secret if colon else user}"} if key else {}
        self._http = httpx.Client(auth=(user, secret) if user and colon else None, headers=headers, timeout=timeout)

    def get(self, route: str, **query: str) -> Any:
        return self._request("GET", f"mlflow/{route}", params=query).json()

    def post(self, route: str, **body: Any) -> Any:
        return self._request("POST", f"mlflow/{route}", json=body).json()

    def put(self, root: str, name: str, content: bytes | Path) -> None:
        """Only through the tracking server, whatever host or path the run's `artifact_uri` names."""
        if (place := urlsplit(root)).scheme != "mlflow-artifacts":
            raise RejectedError("the server does not take files itself; start it with --serve-artifacts")
        route = f"mlflow-artifacts/artifacts{quote(place.path)}/{quote(name)}"
        if isinstance(content, bytes):
            self._request("PUT", route, content=content)
            return
        with content.open("rb") as file:
            self._request("PUT", route, content=file)

    def _request(self, method: str, route: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, f"{self.url}/api/2.0/{route}", **options)
        except httpx.HTTPError as error:
            raise BusyError(f"MLflow cannot be reached at {self.url}: {error or type(error).__name__}") from None
        status, said = response.status_code, " ".join(response.text[:300].split())
        if status == 429 or status >= 500:
            raise BusyError(explain_status("MLflow", status), throttled=status == 429)
        if status == 404 and "RESOURCE_DOES_NOT_EXIST" in said:
            raise MissingError(f"MLflow answered 404: {said}")
        if "must be in the 'active' state" in said:
            raise StuckError("the run or its experiment was deleted in MLflow; restore it, and run `ranklog sync`")
        if status in (400, 413):
            raise RejectedError(f"MLflow answered {status}: {said}")
        if status != 200:
            raise BackendError(f"MLflow answered {status}: {_SIGN_IN if status == 401 else said}")
        return response

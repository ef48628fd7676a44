"""Asks W&B what only it knows, through the daemon, which asks once for all ranks."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..._backends.wandb_questions import AboutRun, Known, Query
from ..._base import RanklogError, RefusedError, UnreachableError, claims
from ..._contract.protocol import AskBackend, BackendAnswer, Destination
from ..._launch import launchers
from ..._link.link import Link

_RUN_SHARED_FOR = 600.0  # a rank may call init() long after its peers
_QUERY_SHARED_FOR = 5.0
_QUERY_WAIT = 60.0
_FEATURES = "query ServerFeaturesQuery { serverInfo { features { name isEnabled } } }"

_asked: Counter[bytes] = Counter()
"""How often this process has asked each question. The ranks' n-th askings share one answer."""


@dataclass(frozen=True, kw_only=True)
class Vendor:
    """W&B, as one run reaches it."""

    link: Link
    run: str
    destination: Destination
    key: str | None = field(repr=False)

    def about_run(self, *, resumes: bool, attempts: int, wait: float) -> Known | None:
        """None if W&B has not told in that time."""
        try:
            occasion = self._next_occasion(AboutRun(resumes), attempts) if resumes else ""
            return msgspec.msgpack.decode(self._ask(AboutRun(resumes), occasion, _RUN_SHARED_FOR, wait), type=Known)
        except (RanklogError, OSError):
            return None

    def query(self, query: Query) -> str:
        return self._ask(query, self._next_occasion(query), _QUERY_SHARED_FOR, _QUERY_WAIT).decode()

    def features(self) -> list[str]:
        """The names of those that the server has switched on."""
        answer = json.loads(self._ask(Query(_FEATURES, ""), "", _RUN_SHARED_FOR, _QUERY_WAIT))
        return [each["name"] for each in (answer.get("serverInfo") or {}).get("features") or () if each["isEnabled"]]

    def _next_occasion(self, question: Any, attempts: int = 0) -> str:
        launch = launchers.detect()
        name = msgspec.msgpack.encode([self.run, question])
        _asked[name] += 1
        return claims.name_of(launch.root, launch.group, launch.restart, attempts, _asked[name])

    def _ask(self, question: Any, occasion: str, shared_for: float, wait: float) -> bytes:
        request = AskBackend(
            run=self.run,
            backend="wandb",
            destination=self.destination,
            question=msgspec.msgpack.encode(question),
            key=self.key,
            occasion=occasion,
            shared_for=shared_for,
        )
        answer = self._poll(request)  # the wait begins once the daemon is up
        deadline = time.monotonic() + wait
        pause = 0.005
        while (answer is None or answer.may_pass) and time.monotonic() < deadline:
            time.sleep(pause)
            answer = self._poll(request)
            pause = min(1.5 * pause, 0.25)
        if answer is None:
            raise UnreachableError(f"W&B has not answered in {wait:g} s")
        if answer.error:
            raise RanklogError(answer.error)
        return answer.data

    def _poll(self, request: AskBackend) -> BackendAnswer | None:
        kind: Any = BackendAnswer | None
        try:
            answer: BackendAnswer | None = self.link.ask(request, kind)
        except RefusedError as error:
            return BackendAnswer(error=str(error), may_pass=error.may_pass)
        return answer


def relay(api: Any, vendor: Vendor) -> None:
    """Send an Api's queries through the daemon. An older SDK makes them itself, with no service."""
    if (service := getattr(api, "_service_api", None)) is None:
        return
    from wandb.proto import wandb_api_pb2, wandb_internal_pb2
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    protos: Any = wandb_api_pb2  # these modules pick their classes at run time
    internal: Any = wandb_internal_pb2
    by_its_service = service.send_api_request

    def send(request: Any, timeout: float | None = None) -> Any:
        response = protos.ApiResponse()
        kind = request.WhichOneof("request")
        try:
            if kind == "graphql_request":
                response.graphql_response.data_json = vendor.query(_query_of(request.graphql_request))
            elif kind == "features_request" and hasattr(response.features_response, "server"):
                if not request.features_request.HasField("server"):
                    return by_its_service(request, timeout)
                known = dict(internal.ServerFeature.items())
                response.features_response.server.enabled.extend(known[n] for n in vendor.features() if n in known)
            else:  # such as a download
                return by_its_service(request, timeout)
        except RanklogError as error:
            raise WandbApiFailedError(str(error)) from None
        return response

    service.send_api_request = send


def _query_of(request: Any) -> Query:
    return Query(
        text=request.query,
        variables=request.variables_json,
        omit_variables=sorted(getattr(request, "omit_variables", ())),
        omit_fragments=sorted(getattr(request, "omit_fragments", ())),
        omit_fields=sorted(getattr(request, "omit_fields", ())),
        rename_fields=dict(getattr(request, "rename_fields", ())),
    )

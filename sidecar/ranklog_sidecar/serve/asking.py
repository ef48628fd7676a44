"""Puts the ranks' questions to a vendor, each once, and never makes a request wait for the answer."""

import hashlib
import pkgutil
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

import msgspec
from msgspec import structs

from ranklog._backends import installed
from ranklog._base import RefusedError
from ranklog._contract.protocol import AskBackend, BackendAnswer, Destination

from ..backends.interface import Asker, BackendError, BusyError
from ..export.isolation import mask_key
from ..export.routing import Routing
from ..store import RunDir, User

_TIMEOUT = 20.0
_LEAST_KEPT = 1.0  # for the asker to fetch the answer. An error is kept no longer, so the next asker tries again
_MOST_PENDING = 16
_MOST_KEPT = 256
_LARGEST_QUESTION = 2**20


@dataclass
class _Question:
    answer: BackendAnswer | None = None
    expires: float = float("inf")


class Questions:
    """Each user's questions that are on their way or were answered a short while ago."""

    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self._lock = threading.Lock()
        self._known: defaultdict[str, dict[bytes, _Question]] = defaultdict(dict)

    def ask(self, user: User, run: RunDir, request: AskBackend) -> BackendAnswer | None:
        if len(request.question) > _LARGEST_QUESTION:
            raise RefusedError(f"the question is over {_LARGEST_QUESTION} bytes", "too_large")
        if user.only_run:
            request = _confined(run, request)
        name = hashlib.sha256(msgspec.msgpack.encode(request)).digest()
        with self._lock:
            known = self._unexpired(user)
            if name not in known:
                if sum(each.answer is None for each in known.values()) >= _MOST_PENDING:
                    return None
                asker = self._asker(run, request)
                known[name] = _Question()
                threading.Thread(target=_put, args=(known[name], asker, request), name="asking", daemon=True).start()
            return known[name].answer

    def _unexpired(self, user: User) -> dict[bytes, _Question]:
        fresh = [(name, each) for name, each in self._known[user.name].items() if each.expires > time.monotonic()]
        self._known[user.name] = dict(fresh[-_MOST_KEPT:])
        return self._known[user.name]

    def _asker(self, run: RunDir, request: AskBackend) -> Asker:
        backend = installed.find(request.backend)
        to = request.destination
        if backend is None or backend.answerer is None:
            raise RefusedError(f"{request.backend} answers no questions", "not_found")
        url = to.url if request.key else self._routing.url_of_stored_key(run.user, request.backend, to.url)
        key = request.key or self._routing.key(run, request.backend, url)
        if key is None:
            raise RefusedError(f"there is no API key; set {backend.key_variable}", "not_found")
        if objection := self._routing.objection(run, request.backend, url, key):
            raise RefusedError(objection, "unauthorized")
        return Asker(
            url=url or backend.cloud_urls[0],
            owner=to.owner,
            project=to.project,
            id=to.id or request.run,
            key=key,
            brought_the_key=bool(request.key),
            timeout=_TIMEOUT,
        )


def _confined(run: RunDir, request: AskBackend) -> AskBackend:
    """A job's token asks only where its run goes."""
    if not run.exists():
        raise RefusedError(f"there is no run {request.run!r} yet", "unavailable")
    with run.reading() as journal:
        spec = journal.state().spec
    to: Destination | None = spec.backends.get(request.backend)
    if to is None or to.offline:
        raise RefusedError(f"the run is not online at {request.backend}", "not_found")
    key = request.key if request.destination.url == to.url else None
    return structs.replace(request, destination=structs.replace(to, project=to.project or spec.project), key=key)


def _put(question: _Question, asker: Asker, request: AskBackend) -> None:
    try:
        answerer = pkgutil.resolve_name(str(installed.get(request.backend).answerer))
        answer = BackendAnswer(answerer(asker, request.question))
        kept = request.shared_for
    except Exception as error:  # a client may ask anything, and a server may answer anything
        text = str(error) if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"
        answer = BackendAnswer(error=mask_key(text, asker.key)[:1000], may_pass=isinstance(error, BusyError))
        kept = 0.0
    question.answer = answer
    question.expires = time.monotonic() + max(kept, _LEAST_KEPT)

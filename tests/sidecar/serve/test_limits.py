"""Every route checks who asks before it reads a body, and input past a limit is refused quickly and cheaply."""

import contextlib
import http.client
import json
import re
import resource
from pathlib import Path

import httpx
import msgspec
import psutil
import pytest

from ranklog._contract import protocol
from ranklog._contract.protocol import Destination, Sync
from ranklog_sidecar.store import Accounts
from tests.support.lab import PATIENCE, Lab, eventually
from tests.support.page import call, sign_in
from tests.support.routes import every_route
from tests.support.wire import Stream, send_all

MIB = 2**20
PUBLIC = re.compile(
    r"GET /(|healthz|metrics|docs.*|openapi\.json|static-offline-docs|ui/static/.*|ui/download/run)|DELETE /ui/session"
)
WITH_A_BODY = {"/ui/edit", "/v1/batch", "/v1/runs/run/log"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        env = lab.listen("http")
        send_all(env, Stream(0, 1).log(0, x=1.0))
        lab.address, lab.token = env.values()
        yield lab


def announce(served, method, path, secret, size):
    """Send the headers of a request, and none of its body."""
    connection = http.client.HTTPConnection(served.address.removeprefix("http://"), timeout=PATIENCE / 5)
    headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json", "Content-Length": str(size)}
    connection.request(method, f"{path}?run=run", headers=headers)
    return contextlib.closing(connection)


def status_before_the_body(served, method, path, secret):
    with announce(served, method, path, secret, 200 * MIB) as connection:
        return connection.getresponse().status


def secret_for(served, path):
    return sign_in(served.address, served.token) if path.startswith("/ui/") else served.token


def test_no_route_waits_for_a_body_before_it_has_checked_the_sender_and_the_size(served):
    routes = every_route()
    assert {("POST", path) for path in WITH_A_BODY} < set(routes)
    for method, path in routes:
        stranger = status_before_the_body(served, method, path, "wrong")
        assert (stranger != 401) == bool(PUBLIC.fullmatch(f"{method} {path}")), path
        known = status_before_the_body(served, method, path, secret_for(served, path))
        assert (known == 413) == (path in WITH_A_BODY), path


@contextlib.contextmanager
def capped(served):
    """The daemon may take 128 MiB more memory, and two seconds of the CPU."""
    daemon = psutil.Process(served.daemon().pid)
    before, seconds = daemon.rlimit(resource.RLIMIT_DATA), sum(daemon.cpu_times()[:2])
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) * 1024
    daemon.rlimit(resource.RLIMIT_DATA, (used + 128 * MIB, before[1]))
    try:
        yield
    finally:
        daemon.rlimit(resource.RLIMIT_DATA, before)
    assert sum(daemon.cpu_times()[:2]) - seconds < 2


def post(served, path, content):
    headers = {"Authorization": f"Bearer {secret_for(served, path)}"}
    return httpx.post(
        f"{served.address}{path}?run=run", content=content, headers=headers, trust_env=False, timeout=PATIENCE
    )


@pytest.mark.parametrize("path", sorted(WITH_A_BODY))
def test_a_body_of_no_stated_length_is_refused_at_the_limit(served, path):
    with capped(served):
        assert post(served, path, (bytes(MIB) for _ in range(160))).status_code == 413


BODIES = {
    "empty lists": (lambda: b'{"data": {"x": [' + b"[]," * 5_000_000 + b"[]]}}", "values, lists and objects"),
    "in UTF-16": (lambda: ('["\u2200", ' + "[]," * 2_500_000 + "[]]").encode("utf-16"), "values, lists and objects"),
    "texts": (lambda: b"[" + b'"ab",' * 3_000_000 + b"0]", "values, lists and objects"),
    "depth": (lambda: b"[" * 100_000, "not JSON"),
    "digits": (lambda: b'{"data": {"x": ' + b"9" * 15_000_000 + b"}}", ""),
    "a long key over many": (
        lambda: json.dumps({"data": {"k" * 8 * MIB: {n: {} for n in range(80_000)}}}),
        "a key must",
    ),
    "unknown fields": (lambda: json.dumps({"data": {}} | dict.fromkeys(range(100_000), 0)), "Extra inputs"),
}


@pytest.mark.parametrize("name", BODIES)
def test_costly_json_is_refused_in_a_few_words(served, name):
    make, words = BODIES[name]
    body = make()
    with capped(served):
        reply = post(served, "/v1/runs/run/log", body)
    assert (reply.status_code in (400, 413), words in reply.json()["detail"], len(reply.text) < 500) == (True,) * 3


def test_the_largest_calls_are_still_taken(served):
    punctuation = {f"text{n}": '[{,"\\' * 10_000 for n in range(20)}
    nested = {f"layer{n}": {"weight": {"norm": 1.0}} for n in range(10_000)}
    replies = [post(served, "/v1/runs/large/log", json.dumps({"data": data})) for data in (punctuation, nested)]
    assert [reply.json() for reply in replies] == [{"logged": 20}, {"logged": 10_000}]
    labels = {"tags": [f"{n:\u00e9>256}" for n in range(1024)], "notes": "\u00e9" * 16_384}
    assert post(served, "/ui/edit", json.dumps(labels)).status_code == 200


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"RL\x02" + msgspec.msgpack.encode({"type": "edit", "run": "run", "tags": ["ab"] * 5_000_000}),
        lambda: protocol.encode(Sync("run", {f"b{n}": Destination() for n in range(1000)})),
    ],
    ids=["items", "backends"],
)
def test_a_costly_frame_is_refused(served, make):
    frame = make()
    with capped(served):
        assert protocol.decode_reply(post(served, "/v1/batch", frame).content).code == "too_large"


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"where": " " * 1200}, "such as lr=0.1"),
        ({"where": " " * 50_000}, "2048 characters"),
        ({"search": "a " * 9000}, "1000"),
    ],
    ids=["spaces", "a long filter", "a long search"],
)
def test_a_costly_filter_is_refused(served, query, words):
    session = sign_in(served.address, served.token)
    with capped(served):
        assert words in call(served.address, "ui/runs", session, **query).json()["detail"]


def test_one_users_unfinished_bodies_are_bounded_together_and_hold_up_nobody_else(served):
    flooder = Accounts(served.home).add("flooder")

    def status(token):
        return call(served.address, "v1/runs/own/log", token, "POST", {"data": {"x": 1}}).status_code

    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(announce(served, "POST", "/v1/batch", flooder, 16 * MIB)).send(bytes(16 * MIB - 1))

        def is_refused():
            stack.enter_context(announce(served, "POST", "/v1/batch", flooder, MIB)).send(bytes(8))
            return status(flooder) == 429

        eventually(is_refused)
        assert status(served.token) == 200
    eventually(lambda: status(flooder) == 200)

"""Seeded nonsense for the daemon's parsers and routes. Each is answered or refused, and never an internal error."""

import json
import math
import os
from urllib.parse import quote

import httpx
import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ranklog._base import RefusedError
from ranklog._contract import protocol, queries, records
from ranklog._contract.protocol import Ending, Refusal
from ranklog_sidecar.model.containers import has_more_items, has_more_json_items
from ranklog_sidecar.model.selecting import Filter
from tests.support.lab import PATIENCE, Lab
from tests.support.page import sign_in
from tests.support.routes import every_route
from tests.support.wire import Stream, send_all

seeded = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 120)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

SHA = "0" * 64
WORDS = st.sampled_from(
    ["", "run", "ana/run", "x", "note", "lr", "step", "time", "key:x", "key:note", "../..", "\0", SHA]
)
EDGES = st.sampled_from(
    [0, 1, -1, 2**31, 2**53, -(2**53), 2**62, 2**63 - 1, -(2**63), 2**64 - 1, 1e300, -1e308, 5e-324]
)
SCALARS = st.none() | st.booleans() | EDGES | WORDS | st.floats() | st.text(max_size=8)


def nested(leaves, keys=WORDS):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
    )


VALUES = nested(SCALARS | st.binary(max_size=4))
RECORDS = [
    records.Values(0, 1.0, 0, 1.0, {"x": 1.0}, False, {"lr": (0, False)}),
    records.Parts(0, 1.0, 0, {"x": records.Part(1.0, "norm", 0, 1, 2.0)}),
    records.Config(0, 1.0, {"lr": 0.1}),
    records.Summary(0, 1.0, {"x": 1}),
    records.Define(0, 1.0, "x", "sum", True, "max", "lr"),
    records.Attachments(0, 1.0, 0, {"note": [records.Media("text", text="hi")]}),
    records.Files(0, 1.0, "model", [records.Blob(SHA, 0, "model.pt")], "model", ["best"], {"a": 1}),
    records.Console(0, 1.0, "line", False),
    records.System(0, 1.0, {"cpu": 1.0}),
    records.Job(0, 1.0, {"command": ["train.py"]}),
    records.Details(0, 1.0, {"ignored:call": "why"}),
    records.Labels(0, 1.0, "name", ("tag",), "notes"),
    records.UserAlert(0, 1.0, "title", "text", "WARN"),
]
REQUESTS = [
    Stream(0, 2, run="frames", spec={"grace": 1.0, "tags": ("a",)})
    .log(0, x=1.0)
    .end("failed", exit_code=1, blames=1)
    .batch(),
    protocol.Upload("frames", "0" * 16, SHA, 2, 0, b"x"),
    protocol.Edit("frames", "name", ("tag",), "notes"),
    protocol.ReportExit("frames", Ending("failed", 1.0, 1, "why", blames=0)),
    protocol.Sync("frames"),
    protocol.Share("project"),
    queries.History("run", "x", 0, 0, attempt=1),
    queries.History("run"),
    queries.ReadColumn("run", "x", 0, 0),
    queries.ReadLogs("run", 0, 0),
    queries.FindFiles("run", "model", 0),
    queries.ReadFile("run", SHA, 0),
    queries.ShowCurve("run", "x", "time", (0.0, 9.0), (0,), smoothing=0.5),
    queries.ShowCurve("run", "x", "step", (0.0, 9.0), (0,), smoothing=0.5),
    queries.ShowHeat("run", "x", (0.0, 9.0)),
]
# For each parameter of the routes, a value that they take.
PARAMETERS = {
    "run": "run", "key": "x", "axis": "step", "first": 0, "last": 9, "rank": 0, "smoothing": 0.5, "alone": True,
    "index": 0, "attempt": 1, "before": 9, "search": "", "where": "x>0", "sort": "x", "group": "", "column": "x",
    "most": 9, "offset": 0, "sha256": SHA, "name": "model", "project": "project", "shared": True, "state": "",
    "owner": "",
}  # fmt: skip


def changed(draw, value, replacements):
    """The value, with one thing in it replaced."""
    if isinstance(value, dict | list) and value and draw(st.integers(0, 9)) < 9:
        place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value = value.copy()
        value[place] = changed(draw, value[place], replacements)
        return value
    return draw(replacements)


@st.composite
def damaged(draw, messages):
    """One of the messages, encoded, with a wrong field or some wrong bytes."""
    fields = msgspec.msgpack.decode(msgspec.msgpack.encode(draw(st.sampled_from(messages))))
    if draw(st.integers(0, 4)) < 4:
        return msgspec.msgpack.encode(changed(draw, fields, EDGES | VALUES))
    data = msgspec.msgpack.encode(fields)
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 4)) :]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        # Whatever a frame may come to name, it can be sent nowhere.
        env = lab.listen(
            "http",
            RANKLOG_ALLOWED_VENDOR_URLS="http://127.0.0.1:9",
            RANKLOG_QUOTA_OPEN_RUNS=10**6,
            RANKLOG_SILENT_AFTER=10**6,
        )
        ranks = [Stream(rank, 2).config(lr=0.1).log(0, x=1.0, note="hi").log(1, x=2.0) for rank in range(2)]
        send_all(env, *ranks)
        address, token = env.values()
        with httpx.Client(base_url=address, trust_env=False, timeout=PATIENCE) as client:
            yield Daemon(client, token, sign_in(address, token))
        assert "Traceback" not in lab.jobs[0].stderr, lab.jobs[0].stderr[-4000:]


class Daemon:
    def __init__(self, client, token, session):
        self._client, self._token, self._session = client, token, session

    def request(self, method, path, **options):
        secret = self._session if path.startswith("/ui/") else self._token
        reply = self._client.request(method, path, headers={"Authorization": f"Bearer {secret}"}, **options)
        assert reply.status_code != 500
        return reply

    def exchange(self, frame):
        reply = protocol.decode_reply(self.request("POST", "/v1/batch", content=frame).content)
        assert reply is not None
        if isinstance(reply, Refusal):
            assert reply.code != "unavailable" or "there is no run" in reply.message, reply
        return reply


@seeded
@given(damaged(REQUESTS))
def test_frames(daemon, message):
    daemon.exchange(b"RL\x02" + message)


def with_extreme_numbers(value):
    """Copies of the value, each with one of its numbers at an extreme."""
    if type(value) is int:
        yield from (-(2**62), 2**62, 2**64 - 1)
    elif type(value) is float:
        yield from (math.nan, -math.inf, 1e300)
    elif isinstance(value, dict | list):
        for place in value if isinstance(value, dict) else range(len(value)):
            for replacement in with_extreme_numbers(value[place]):
                copy = value.copy()
                copy[place] = replacement
                yield copy


def test_every_number_of_every_request_at_its_extremes(daemon):
    """Chance seldom finds the one field that has no bounds."""
    for request in REQUESTS:
        for fields in with_extreme_numbers(msgspec.msgpack.decode(msgspec.msgpack.encode(request))):
            daemon.exchange(b"RL\x02" + msgspec.msgpack.encode(fields))


@settings(seeded, max_examples=seeded.max_examples // 6)
@given(st.lists(damaged(RECORDS), min_size=8, max_size=16))
def test_records_leave_their_run_writable_and_readable(daemon, payloads):
    stream = Stream(0, 1, run=os.urandom(8).hex())
    for payload in payloads:
        stream.add_payload(payload)
    assert daemon.exchange(protocol.encode(stream.log(1, last=1).end().batch())).position == len(stream.data)
    id = stream.hello.run.id
    for path in (f"/v1/runs/{id}", f"/v1/runs/{id}/history", "/ui/run", "/ui/curves", "/ui/console"):
        assert daemon.request("GET", path, params={"run": id, "key": "x", "smoothing": 0.5}).status_code == 200


ROUTES = [
    (method, path) for method, path in every_route() if path.startswith(("/ui/", "/v1/runs")) and "session" not in path
]


@settings(seeded, max_examples=2 * seeded.max_examples)
@given(st.sampled_from(ROUTES), st.dictionaries(st.sampled_from(sorted(PARAMETERS)), SCALARS, max_size=3))
def test_parameters(daemon, route, wrong):
    reply = daemon.request(*route, params=PARAMETERS | wrong)
    assert reply.status_code == 200 or (reply.status_code < 500 and reply.json().keys() == {"code", "detail"})


@seeded
@given(st.data(), st.text(min_size=1, max_size=3))
def test_bodies(daemon, data, id):
    good = {
        f"/v1/runs/json{quote(id, safe='')}/log": {
            "data": {"x": {"y": 1}},
            "step": 1,
            "weight": 1,
            "project": "p",
            "finish": True,
        },
        "/ui/edit": {"name": "name", "tags": ["a", "b"], "notes": "notes"},
    }
    path = data.draw(st.sampled_from(list(good)))
    odd = WORDS | st.just("\ud800")
    body = json.dumps(changed(data.draw, good[path], nested(SCALARS | odd | st.just(10**400), odd)))
    reply = daemon.request("POST", path, params={"run": "run"}, content=body)
    assert reply.status_code == 200 or (reply.status_code < 500 and reply.json().keys() == {"code", "detail"})


@seeded
@given(st.text("a.1e-_ \n<>=!\u0663", max_size=12), nested(SCALARS))
def test_filters(text, value):
    try:
        found = Filter.parse(text, "A filter")
    except RefusedError:
        assert not set(text.strip()[1:]) & set("<>=")
    else:
        assert (found.key != "", "".join("".join(found).split())) == (True, "".join(text.split()))
        assert found.passes(value) in (True, False)


def count(value, *, keys):
    if isinstance(value, dict):
        return 1 + keys * len(value) + sum(count(each, keys=keys) for each in value.values())
    return 1 + sum(count(each, keys=keys) for each in value) if isinstance(value, list) else 1


@seeded
@given(nested(SCALARS | st.text('\\",[{'), st.text('\\",[{')))
def test_items_are_counted_without_decoding_them(value):
    packed, items = msgspec.msgpack.encode(value), count(value, keys=1)
    assert (has_more_items(packed, items - 1), has_more_items(packed, items)) == (True, False)
    # In JSON the outermost item is not counted, and an empty list or object counts twice.
    text, items = json.dumps(value), count(value, keys=0) - 1 + repr(value).count("[]") + repr(value).count("{}")
    if items:
        assert (has_more_json_items(text, items - 1), has_more_json_items(text, items + 1)) == (True, False)

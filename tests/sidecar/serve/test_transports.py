"""One protocol, one suite, every transport."""

import contextlib
import socket

import httpx
import msgspec
import pytest
import zmq

from ranklog._base.errors import RefusedError, UnreachableError
from ranklog._contract import protocol
from ranklog._contract.protocol import Batch, Refusal, RequestStop, Sync
from ranklog._contract.queries import Latest, ListRuns, ShowRun
from ranklog._contract.views import RunDetail, RunInfo
from ranklog._link import transports
from ranklog_sidecar.store.accounts import Accounts
from tests.support.lab import Lab, free_port
from tests.support.wire import Stream, send_all

FRAME = 100_000


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.serve("--zmq", "127.0.0.1:0", "--http", "127.0.0.1:0", RANKLOG_MAX_FRAME_BYTES=FRAME)
        lab.tokens = {name: Accounts(lab.home).add(name, admin=name == "root") for name in ("ana", "ben", "root")}
        lab.addresses = dict(zip(("tcp", "http", "ipc"), lab.daemon().addresses, strict=True))
        yield lab


def connect(lab, kind, token):
    return contextlib.closing(transports.connect(lab.addresses[kind], token, timeout=60))


@pytest.fixture(params=["ipc", "tcp", "http"])
def transport(request, served):
    with connect(served, request.param, served.tokens["ana"]) as made:
        yield made


@pytest.fixture
def stream(request):
    return Stream(0, 1, run=request.node.name[-128:])


def test_only_the_next_position_is_taken(transport, stream):
    first = stream.log(0, x=1).batch()
    skipping = stream.log(1, x=2).log(2, x=3).batch(start=len(stream.data) * 2 // 3)
    assert transports.send(transport, Batch(first.run, first.writer, 0)).position is None
    assert [transports.send(transport, batch).position for batch in (first, first, skipping)] == [len(first.data)] * 3
    assert transports.ask(transport, Latest(first.run), dict) == {"x": 1}
    assert transports.send(transport, stream.batch(start=len(first.data))).position == len(stream.data)
    assert transports.ask(transport, Latest(first.run), dict) == {"x": 3}


def test_the_stop_flag_rides_on_acknowledgements(transport, stream):
    assert not transports.send(transport, stream.batch()).stop
    transports.ask(transport, RequestStop(stream.hello.run.id), bool)
    assert transports.send(transport, stream.batch()).stop


def test_fields_from_a_newer_client_are_ignored(transport, stream):
    message = msgspec.msgpack.decode(protocol.encode(stream.log(0, x=1).batch())[3:])
    message["novelty"] = message["hello"]["novelty"] = True
    reply = protocol.decode_reply(transport.exchange(b"RL\x02" + msgspec.msgpack.encode(message)))
    assert reply.position == len(stream.data)


@pytest.mark.parametrize(
    ("frame", "code", "words"),
    [
        (b"", "malformed", "not a ranklog message"),
        (b"GET / HTTP/1.1", "malformed", "not a ranklog message"),
        (b"RL\x02\xc1\xc1", "malformed", "malformed request"),
        (b"RL\x02\x81\xa1x" + b"\x91" * 50_000, "malformed", "malformed request"),
        (b"RL\x02" + msgspec.msgpack.encode({"type": "batch", "run": "r", "writer": "../x"}), "malformed", "$.writer"),
        (b"RL\x09\x80", "version", "protocol 9"),
        (b"RL\x02" + bytes(3 * FRAME), "too_large", "RANKLOG_MAX_FRAME_BYTES"),
    ],
    ids=["empty", "text", "garbage", "deep", "field", "version", "large"],
)
def test_a_bad_request_gets_a_clear_refusal_and_the_daemon_goes_on(transport, stream, frame, code, words):
    reply = protocol.decode_reply(transport.exchange(frame))
    assert isinstance(reply, Refusal)
    assert (reply.code, words in reply.message) == (code, True)
    assert transports.send(transport, stream.log(0, x=1).batch()).position == len(stream.data)


@pytest.mark.parametrize("id", ["../../escape", "/etc/passwd", ".", "a\x00b", "ü" * 128])
def test_a_run_id_never_becomes_a_path(served, transport, id):
    transports.send(transport, Stream(0, 1, run=id).batch())
    assert transports.ask(transport, ShowRun(id), RunDetail).id == id
    assert {path.parents[2] for path in served.path.rglob("journal.db")} == {served.home.runs}


@pytest.mark.parametrize("kind", ["tcp", "http"])
@pytest.mark.parametrize("token", ["missing", "wrong", "removed"])
def test_tcp_needs_a_good_token(served, stream, kind, token):
    removed = Accounts(served.home).add(f"gone-{kind}-{token}")
    with connect(served, kind, removed) as transport:
        assert transports.ask(transport, ListRuns(), list[RunInfo]) == []
    Accounts(served.home).remove(f"gone-{kind}-{token}")
    given = {"missing": None, "wrong": "rl_wrong", "removed": removed}[token]
    with connect(served, kind, given) as transport, pytest.raises(RefusedError, match="RANKLOG_TOKEN"):
        transports.send(transport, stream.batch())
    headers = {"Authorization": f"Bearer {given}"} if given else {}
    for route in ("runs", "runs/x", "runs/x/history"):
        assert httpx.get(f"{served.addresses['http']}/v1/{route}", headers=headers, trust_env=False).status_code == 401


@pytest.mark.parametrize("kind", ["tcp", "http"])
def test_users_see_only_their_own_runs_and_equal_ids_do_not_collide(served, kind):
    both, private = f"both-{kind}", f"private-{kind}"
    with connect(served, kind, served.tokens["ana"]) as ana, connect(served, kind, served.tokens["ben"]) as ben:
        for transport, run, value in ((ana, both, 1), (ben, both, 2), (ana, private, 3)):
            transports.send(transport, Stream(0, 1, run=run).log(0, x=value).batch())
        assert [transports.ask(transport, Latest(both), dict) for transport in (ana, ben)] == [{"x": 1}, {"x": 2}]
        assert {run.user for run in transports.ask(ben, ListRuns(), list[RunInfo])} == {"ben"}
        for request in (Latest(private), ShowRun(f"ana/{private}"), RequestStop(private), Sync(private)):
            with pytest.raises(RefusedError, match="there is no run"):
                transports.ask(ben, request, object)
    with connect(served, kind, served.tokens["root"]) as root:
        assert transports.ask(root, Latest(f"ben/{both}"), dict) == {"x": 2}
        with pytest.raises(RefusedError, match="not change"):
            transports.ask(root, Sync(f"ben/{both}"), bool)


def test_the_json_routes(served):
    with connect(served, "http", served.tokens["ana"]) as transport:
        transports.send(transport, Stream(0, 1, run="a/b c").log(0, x=1.5).log(1, x=float("-inf"), y=2).end().batch())
    headers = {"Authorization": f"Bearer {served.tokens['ana']}"}
    with httpx.Client(base_url=served.addresses["http"], headers=headers, trust_env=False) as http:
        assert http.get("/healthz", headers={"Authorization": ""}).json() == {"status": "ok"}
        assert "a/b c" in [run["id"] for run in http.get("/v1/runs").json()]
        assert http.get("/v1/runs/a%2Fb%20c").json()["summary"] == {"x": "-Infinity", "y": 2}
        rows = http.get("/v1/runs/a%2Fb%20c/history", params={"key": "x"}).json()
        assert [(row["step"], row["value"]) for row in rows] == [(0, 1.5), (1, "-Infinity")]
        assert http.get("/v1/runs/nothing/history").status_code == 404


def test_peers_that_speak_no_ranklog_do_not_disturb_the_daemon(served, stream):
    for kind in ("tcp", "http"):
        with socket.create_connection(("127.0.0.1", int(served.addresses[kind].rpartition(":")[2]))) as raw:
            raw.sendall(b"\xff\x00garbage\r\n\r\n" * 50)
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.connect(served.addresses["ipc"])
        dealer.send_multipart([b"one", b"two", b"three"])
        assert protocol.decode_reply(dealer.recv()).code == "malformed"
    for kind in ("tcp", "http"):
        with connect(served, kind, served.tokens["ana"]) as transport:
            assert transports.send(transport, stream.batch()).position == 0


@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_an_address_with_no_daemon_is_named(scheme):
    address = f"{scheme}://127.0.0.1:{free_port()}"
    transport = transports.connect(address, f"rl_{'1' * 64}_secret", 0.05)
    with contextlib.closing(transport), pytest.raises(UnreachableError, match=address):
        transport.exchange(b"")


def test_a_failure_that_names_no_rank_names_none_over_the_wire(lab):
    env = lab.listen("tcp")
    send_all(env, Stream(0, 4, launcher="torchrun").end("vanished"))
    assert lab.show("run", **env)["failure"]["rank"] is None

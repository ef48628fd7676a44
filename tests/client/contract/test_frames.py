"""Seeded fuzzing of everything that reads bytes it did not write."""

import random

import pytest

from ranklog._base.errors import RanklogError, RefusedError
from ranklog._base.home import Home
from ranklog._contract import protocol
from ranklog._contract.protocol import Ack, Batch, Sync
from ranklog._contract.queries import History
from ranklog._contract.records import MARKER, Values, encode, frame, salt_of, scan
from ranklog._link import orphans
from ranklog._spool.reading import FORMAT, Header, Secrets, Spool
from ranklog._spool.writing import OwnSpool
from tests.support.wire import Stream


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, length = rng.randrange(len(data) + 1), rng.randint(1, 12)
        noise = rng.choice([rng.randbytes(length), bytes(length), b"\xff" * length, MARKER * length])
        data[at : at + rng.choice([0, len(noise), length])] = rng.choice([noise, noise, b""])
    return bytes(data)


class Direct:
    """A transport straight into a recorder."""

    address = "test"

    def __init__(self, bench, frame_bytes=2**24):
        self._bench, self._frame_bytes = bench, frame_bytes

    def exchange(self, frame):
        assert len(frame) <= self._frame_bytes
        (position,) = self._bench.recorder.commit([protocol.decode_request(frame)], self._bench.now)
        return protocol.encode(Ack(position, frame_bytes=self._frame_bytes))

    def close(self):
        pass


def leave_spool(path, values, cap=2**30):
    """Return a spool as a dead process leaves it."""
    home = Home(path).prepare()
    spool = OwnSpool(home, Header(FORMAT, Stream(0, 1).hello), Secrets(), cap)
    for step, value in values:
        spool.append(encode(Values(step, 1.0, step, 1.0, {"x": value})))
    spool._close_files()
    return Spool(home, spool.path)


def test_a_torn_tail_is_skipped_and_not_counted():
    data = frame(b"one") + frame(b"two and more")
    for cut in range(len(frame(b"one")), len(data)):
        assert scan(data[:cut], 0, ends_segment=True) == ([b"one"], cut, 0)
        assert scan(data[:cut], 0, ends_segment=False) == ([b"one"], len(frame(b"one")), 0)


def test_a_damaged_byte_costs_its_own_record_and_is_counted():
    frames = [frame(b"first"), frame(b"second"), frame(b"third")]
    for at in range(len(frames[1])):
        damaged = bytearray(frames[1])
        damaged[at] ^= 0x55
        found = scan(frames[0] + damaged + frames[2], 0, ends_segment=False)
        assert (found.payloads, found.corrupt) == ([b"first", b"third"], 1)


def test_a_frame_inside_a_torn_record_is_not_taken_for_one():
    assert scan(frame(frame(b"inner", 1) + b"tail", 2)[:-1], 2, ends_segment=True).payloads == []


@pytest.mark.parametrize("seed", range(10))
def test_a_mutated_request_is_refused_or_recorded_and_never_crashes(seed, bench):
    rng = random.Random(seed)
    stream = Stream(0, 2).config(a={"b": [1]}).define("x", "sum").log(0, x=1.0, y="text").end("failed", message="m")
    samples = [protocol.encode(request) for request in (stream.batch(), History("run", "x", 1, 2), Sync("run"))]
    refused = 0
    for _ in range(1500):
        try:
            request = protocol.decode_request(mutate(rng, rng.choice(samples)))
        except RefusedError:
            refused += 1
            continue
        if isinstance(request, Batch) and request.hello and request.hello.writer == request.writer:
            bench.recorder.commit([request], bench.now)
    assert 0 < refused < 1500
    bench.journal.verify()


@pytest.mark.parametrize("seed", range(5))
def test_a_mutated_record_with_a_good_checksum_costs_only_itself(seed, bench):
    rng = random.Random(seed)
    source = Stream().config(a={"b": [1, None]}).define("y", "sum", True, "min").log(0, y=1.0, z="text", w=7)
    samples = scan(source.data, salt_of(source.hello.writer), ends_segment=True).payloads
    stream = Stream(0, 1)
    for _ in range(2000):
        stream.add_payload(mutate(rng, rng.choice(samples)))
    bench.send(stream.log(10**9, proof=1.0).end())
    assert bench.reader.summary()["proof"] == 1.0
    assert bench.journal.writers()[0].refused["malformed"] > 0


@pytest.mark.parametrize("seed", range(30))
def test_a_mutated_spool_delivers_every_intact_record(seed, tmp_path, bench):
    rng = random.Random(seed)
    spool = leave_spool(tmp_path / "home", [(step, float(step)) for step in range(200)], cap=12_000)
    for path in rng.sample(sorted(spool.path.iterdir()), 3):
        if path.name != "header":
            path.write_bytes(mutate(rng, path.read_bytes()))
    salt, left = salt_of(spool.header().hello.writer), [p.read_bytes() for p in spool.path.glob("*.seg")]
    records = {step: frame(encode(Values(step, 1.0, step, 1.0, {"x": float(step)})), salt) for step in range(200)}
    intact = [(step, float(step), 1) for step, record in records.items() if any(record in data for data in left)]

    orphans.deliver(spool, lambda *_: Direct(bench))
    assert bench.rows() == intact
    assert not spool.path.exists()


def test_a_spool_with_a_damaged_header_is_reported_and_kept(tmp_path, bench):
    spool = leave_spool(tmp_path / "home", [(0, 1.0)])
    (spool.path / "header").write_bytes(b"garbage")
    with pytest.raises(RanklogError, match="damaged header"):
        orphans.deliver(spool, lambda *_: Direct(bench))
    assert spool.segments() == [0]


def test_a_record_too_large_for_this_daemon_does_not_block_the_rest(tmp_path, bench):
    spool = leave_spool(tmp_path / "home", [(0, 1.0), (1, "x" * 50_000), (2, 3.0), (3, "x" * 50_000)])
    orphans.deliver(spool, lambda *_: Direct(bench, frame_bytes=65_536))
    assert bench.rows() == [(0, 1.0, 1), (2, 3.0, 1)]
    assert bench.journal.writers()[0].status.dropped == {"too_large": 2}

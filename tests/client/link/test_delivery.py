"""Delivery's step, between a real spool and a real committer."""

import contextlib
import io
import itertools
import random

import pytest

from ranklog._base.errors import RefusedError, UnreachableError
from ranklog._base.home import Home
from ranklog._contract import records
from ranklog._contract.limits import KIB, MIB
from ranklog._contract.protocol import Batch, Ending, Status, Upload
from ranklog._contract.records import Files, Values
from ranklog._contract.vitals import Lap
from ranklog._link import delivery
from ranklog._spool.reading import FORMAT, SEGMENT_SPAN, Header, Secrets
from ranklog._spool.writing import OwnSpool
from ranklog_sidecar.store import uploads
from tests.support.steps import Daemon
from tests.support.wire import Stream

FRAME = 64 * KIB  # half of it is for data
LIVE, ENDED = Status(1), Status(1, ending=Ending("finished", 50.0))
CONTENT = random.Random(0).randbytes(100 * KIB)


class Rank:
    """A spool with segments of 256 KiB, and its delivery to whichever `daemon` is set."""

    address = Daemon.address

    def __init__(self, home, daemon):
        self.daemon, self.hello, self._serials = daemon, Stream().hello, itertools.count()
        self.spool = OwnSpool(home, Header(FORMAT, self.hello), Secrets(), MIB)
        self.adopt()

    def adopt(self):
        self.delivery = delivery.SpoolDelivery(self.spool, self.hello, Secrets(keys={"wandb": "key"}), self)

    def exchange(self, frame):
        return self.daemon.exchange(frame)

    def log(self, steps, size=1):
        for step in steps:
            self.spool.append(records.encode(Values(next(self._serials), 1.0, step, 1.0, {"text": "x" * size})))
        self.spool.repair()
        return self

    def save(self, content):
        blob = self.spool.contents.add(io.BytesIO(content), "file", len(content), MIB)
        self.spool.append(records.encode(Files(next(self._serials), 1.0, blob.sha256, [blob])))
        return self.daemon.run.blobs.path(blob.sha256)

    def step(self, status=LIVE):
        return self.delivery.step(status)

    def drain(self, status=LIVE):
        assert any(self.step(status) for _ in range(100))
        return self

    def lose_a_reply(self):
        self.daemon.loses_replies = True
        with pytest.raises(UnreachableError):
            self.step()
        self.daemon.loses_replies = False


@pytest.fixture
def new_daemon(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name, **limits: stack.enter_context(
            contextlib.closing(Daemon(tmp_path / name, frame_bytes=FRAME, **limits))
        )


@pytest.fixture
def daemon(new_daemon):
    return new_daemon("first")


@pytest.fixture
def rank(tmp_path, daemon):
    rank = Rank(Home(tmp_path / "rank"), daemon)
    yield rank
    rank.spool.remove()


def requests(daemon, kind):
    return [request for request in daemon.requests if isinstance(request, kind)]


def writer(rank):
    return rank.daemon.committer.recorder.writers[rank.hello.writer]


def test_the_hello_and_the_keys_go_first_alone_and_once(rank, daemon):
    rank.log(range(3))
    assert [rank.step(), rank.step()] == [False, True]
    sent = [(batch.hello, batch.keys, bool(batch.data)) for batch in daemon.requests]
    assert (sent, daemon.steps()) == ([(rank.hello, {"wandb": "key"}, False), (None, {}, True)], [0, 1, 2])


def test_a_backlog_is_done_only_when_all_of_it_is_committed(rank, daemon):
    rank.log(range(60), 10 * KIB).drain()
    assert daemon.steps() == list(range(60))


def test_after_a_lost_acknowledgement_it_asks_where_the_daemon_stands_and_sends_nothing_twice(rank, daemon):
    rank.drain().log(range(3)).lose_a_reply()
    rank.log(range(3, 5)).drain()
    assert daemon.steps() == [0, 1, 2, 3, 4]
    assert sum(len(batch.data) for batch in daemon.requests) == rank.delivery.position


def test_a_daemon_that_does_not_know_the_writer_is_greeted_and_gets_all_that_the_spool_holds(rank, new_daemon):
    rank.log(range(3)).drain().daemon = other = new_daemon("second")
    rank.log([3]).drain()
    assert (other.steps(), [bool(batch.hello) for batch in other.requests]) == ([0, 1, 2, 3], [False, True, False])


@pytest.mark.parametrize("adopted", [False, True])
def test_another_daemon_does_not_wait_for_segments_that_were_released(rank, new_daemon, adopted):
    rank.log(range(30), 10 * KIB).drain().daemon = other = new_daemon("second")
    if adopted:
        rank.adopt()
    rank.drain()
    assert other.steps() == list(range(25, 30))
    assert min(batch.start for batch in other.requests) >= SEGMENT_SPAN


def test_a_segment_is_deleted_only_once_all_of_it_is_acknowledged(rank, daemon):
    rank.drain().log(range(30), 10 * KIB)
    for _ in range(8):
        rank.step()
    rank.lose_a_reply()
    assert (daemon.steps(), rank.spool.segments()) == (list(range(25)), [0, 1])
    rank.step()
    assert rank.spool.segments() == [1]


def test_a_batch_that_the_daemon_did_not_take_is_not_done(rank, daemon):
    rank.log([0]).drain().log([1])
    writer(rank).position = 0  # as with a journal that was put back from a backup
    assert (rank.step(), daemon.steps(), rank.delivery.position) == (False, [0], 0)


def test_the_ending_counts_only_after_the_last_value(rank, daemon):
    rank.log(range(10), 10 * KIB)
    seen = [(rank.step(ENDED), len(daemon.steps()), bool(writer(rank).ending)) for _ in range(5)]
    assert seen == [(False, 0, False), (False, 3, False), (False, 6, False), (False, 9, False), (True, 10, True)]


def test_the_ending_is_sent_only_after_the_last_file(rank, daemon):
    rank.drain().save(CONTENT)
    rank.drain(ENDED)
    endings = [isinstance(request, Batch) and bool(request.status.ending) for request in daemon.requests]
    assert (endings.index(True), daemon.run.state().counts.files) == (len(endings) - 1, 1)


def test_files_go_in_chunks_and_leave_the_spool_when_whole(rank, daemon):
    contents = CONTENT, b"", CONTENT[: 40 * KIB]
    paths = [rank.drain().save(contents[0]), *map(rank.save, contents[1:])]
    rank.drain()
    assert [upload.offset // KIB for upload in requests(daemon, Upload)] == [0, 32, 64, 96, 0, 0, 32]
    assert (tuple(path.read_bytes() for path in paths), rank.spool.blobs()) == (contents, [])


def test_values_go_on_between_a_files_chunks(rank, daemon, monkeypatch):
    monkeypatch.setattr(delivery.time, "monotonic", itertools.count(step=0.06).__next__)
    path = rank.drain().save(CONTENT)
    rank.step()
    rank.log([0]).step()
    assert (daemon.steps(), len(requests(daemon, Upload)), path.exists()) == ([0], 2, False)


def test_an_adopter_goes_on_with_a_file_from_where_the_daemon_stands(rank, daemon):
    path = rank.drain().save(CONTENT)
    uploads.receive(
        daemon.run.blobs, Upload("run", rank.hello.writer, path.name, len(CONTENT), 0, CONTENT[: 70 * KIB]), MIB
    )
    rank.adopt()
    rank.drain()
    assert ([upload.offset // KIB for upload in requests(daemon, Upload)], path.read_bytes()) == ([0, 70], CONTENT)


def test_a_file_that_the_daemon_will_never_take_is_counted_and_holds_up_no_other(rank, new_daemon):
    rank.daemon = new_daemon("strict", file_bytes=KIB)
    large, small = rank.save(CONTENT), rank.save(b"small")
    rank.drain()
    assert (large.exists(), small.exists(), writer(rank).refused) == (False, True, {"too_large": 1})


def test_a_file_that_the_daemon_cannot_store_now_stays_in_the_spool(rank, daemon):
    path = rank.drain().save(CONTENT)
    path.parent.touch()  # so that the directory cannot be made
    with pytest.raises(RefusedError):
        rank.drain()
    path.parent.unlink()
    rank.drain()
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize("after", [[], [2]], ids=["the last", "in the middle"])
def test_a_record_too_large_for_the_daemon_is_passed_over_and_counted(rank, daemon, after):
    rank.log([0]).log([1], 100 * KIB).log(after)
    rank.drain(Status(1, serials=rank.spool.records, records=rank.spool.records))
    assert (daemon.steps(), writer(rank).status.dropped, writer(rank).refused) == ([0, *after], {"too_large": 1}, {})


def test_a_damaged_length_is_not_taken_for_a_large_record_and_costs_no_other(rank, daemon):
    rank.log(range(20), 10 * KIB)
    with (rank.spool.path / "00000000.seg").open("r+b") as segment:
        segment.write(records.FRAME_HEAD.pack(records.MARKER, 100 * KIB, 0))
    rank.drain()
    assert daemon.steps() == list(range(1, 20))


def test_timers_wait_for_a_batch_with_room_and_go_once(rank, daemon):
    rank.delivery.laps = {"data": [Lap(0, 1.0, 0.5)]}
    rank.log(range(3), 10 * KIB).drain().drain().drain()
    assert [bool(batch.laps) for batch in daemon.requests] == [False, False, True, False]


def test_a_job_that_the_daemon_cannot_understand_is_told_and_its_spool_keeps_the_data(lab):
    job = lab.python("""
        ranklog._contract.protocol._PREFIX = b"RL\\x01"
        run = ranklog.init(id="r")
        run.log({"x": 1})
        report(run.flush(10**6))
    """).wait()
    assert (job.reports, "speaks protocol 1" in job.stderr, "`ranklog stop`" in job.stderr) == ([False], True, True)
    assert lab.series("r", "x") == [(0, 1)]

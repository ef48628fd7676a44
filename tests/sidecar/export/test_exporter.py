"""The exporter's step, between a real journal and a backend in memory."""

import hashlib
import threading
import time
from types import SimpleNamespace

import msgspec
import pytest

from ranklog._contract.protocol import Destination, Upload
from ranklog._contract.records import Attachments, Blob, Console, Files, Media
from ranklog_sidecar.backends import BusyError, Connection, RejectedError
from ranklog_sidecar.export.exporter import Exporter
from ranklog_sidecar.store import Blobs, RunDir, uploads
from ranklog_sidecar.store.progress import Progress, Proven
from tests.support.steps import Clock
from tests.support.wire import Stream

THIN_AFTER = 600


class Memory(Connection):
    """Keeps what it is sent. A call that is named in `faults` raises that error."""

    window = 4

    def __init__(self, blobs):
        super().__init__(SimpleNamespace(blobs=blobs, has_content=lambda item: True))
        self.pages, self.descriptions, self.lines, self.alerts, self.files, self.outcomes = [], [], [], [], [], []
        self.faults, self.calls = {}, []
        self.confirms = True
        self.refuses = lambda entry: False

    @property
    def steps(self):
        return [entry.step for page in self.pages for entry in page]

    def send(self, entries):
        self._call("send")
        if any(map(self.refuses, entries)):
            raise RejectedError("bad value")
        self.pages.append(entries)
        if self.confirms:
            self.confirmed = entries[-1].number

    def describe(self, description):
        self._call("describe")
        self.descriptions.append(description)

    def send_observations(self, observations):
        self._call("send_observations")
        self.lines += [observation.record.text for observation in observations]

    def send_alert(self, news):
        self._call("send_alert")
        self.alerts.append(news.kind)

    def upload(self, item):
        self._call("upload")
        self.files.append(item.record.name)

    def close(self, outcome):
        self._call("close")
        self.outcomes.append(outcome and outcome.state)

    def _call(self, name):
        self.calls.append(name)
        if name in self.faults:
            raise self.faults[name]


class Export:
    """A run of one rank, and its exporter. `saved` is what a later exporter would find on disk."""

    def __init__(self, bench):
        self.blobs = Blobs(bench.path.parent / "blobs")
        self.bench, self.clock, self.rank, self.backend = bench, Clock(), Stream(0, 1), Memory(self.blobs)
        self.saved = Progress("uid", Destination())
        self.exporter = None

    def log(self, steps):
        for step in steps:
            self.rank.log(step, x=float(step))
        self.bench.send(self.rank)
        return self

    def add_media(self, steps):
        for step in steps:
            self.rank.log(step, x=1.0).add(Attachments, step, {"sample": [Media("text", text="a sample")]})
        return self

    def add_file(self, name):
        digest = hashlib.sha256(b"!").hexdigest()
        uploads.receive(self.blobs, Upload("run", "writer", digest, 1, 0, b"!"), 1)
        self.rank.add(Files, name, [Blob(digest, 1, name)])
        return self

    def end(self, kind="finished"):
        assert self.bench.send(self.rank.end(kind)).send(after=60).send(after=60).state.settled
        return self

    def open(self):
        run = RunDir(self.bench.path.parent)
        self.exporter = Exporter(run, self.bench.journal, self.backend, self.saved, self._save, THIN_AFTER, self.clock)
        return self.exporter

    def step(self, after=0.0):
        """One step, and the side tasks that it has started."""
        self.clock.now += after
        pause = (self.exporter or self.open()).step()
        self.exporter.stop(60)
        return pause

    def delivers(self):
        """Whether the run is delivered within a generous number of steps, each after any back-off is over."""
        return any(self.step(after=60) is None for _ in range(50))

    def _save(self, progress):
        self.saved = msgspec.json.decode(msgspec.json.encode(progress), type=Progress)


@pytest.fixture
def export(bench):
    return Export(bench)


@pytest.fixture
def backend(export):
    return export.backend


@pytest.fixture
def wall(monkeypatch):
    """Throttling is timed by the wall clock, since it outlasts an exporter."""
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


# Rows and their position.


def test_rows_go_in_order_in_pages_of_the_backends_window_with_no_rest_between(export, backend):
    export.log(range(10))
    assert [export.step() == 0 for _ in range(3)] == [True, True, False]
    assert [[entry.step for entry in page] for page in backend.pages] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_a_live_run_sends_its_first_row_at_once_and_then_pauses_between_pages(export, backend):
    backend.longest_pause = 5
    export.step()
    export.log([0]).step()
    export.log([1]).step(after=4.9)
    assert backend.steps == [0]
    export.step(after=0.2)
    assert backend.steps == [0, 1]


def test_the_position_moves_only_as_far_as_the_backend_confirms(export, backend):
    backend.confirms = False
    export.log(range(4)).step()
    assert (backend.steps, export.saved.position) == ([0, 1, 2, 3], 0)
    backend.check = lambda: setattr(backend, "confirmed", 3)
    export.step(after=60)
    assert (backend.steps, export.saved.position) == ([0, 1, 2, 3], 3)


@pytest.mark.parametrize("held", [2, 7], ids=["it has lost rows", "it has more than was confirmed"])
def test_a_new_exporter_resumes_from_where_the_backend_stands(export, backend, held):
    export.saved.position = 4
    backend.open = lambda known: held
    export.log(range(10)).end().open()
    assert export.saved.position == held
    assert (export.delivers(), backend.steps) == (True, list(range(held, 10)))


def test_a_backend_that_has_lost_the_run_gets_its_files_again_too(export, backend):
    export.saved = Progress("uid", Destination(), position=3, files=1, proven=Proven(3, 1))
    backend.open = lambda known: 0
    assert export.add_file("model.pt").log(range(3)).end().delivers()
    assert (backend.steps, backend.files) == ([0, 1, 2], ["model.pt"])


def test_a_backend_that_cannot_tell_resumes_after_the_last_confirmed_row(export, backend):
    export.log(range(10)).end().step()
    export.open()
    assert (export.delivers(), backend.steps) == (True, list(range(10)))


def test_a_new_exporter_offers_for_repair_the_content_that_was_sent_and_never_closed(export, backend):
    offered = []
    backend.repair = lambda entries, files: offered.extend(
        [*(e.step for e in entries), *(f.record.name for f in files)]
    )
    export.saved = Progress("uid", Destination(), position=2, files=2, proven=Proven(1, 1))
    export.add_media(range(3)).add_file("a").add_file("b").add_file("c").end().open()
    assert offered == [1, "b"]


def test_offline_files_are_built_from_the_start(export, backend):
    export.saved = Progress("uid", Destination(offline=True), position=2, files=1)
    assert export.add_file("model.pt").log(range(3)).end().delivers()
    assert (backend.steps, backend.files) == ([0, 1, 2], ["model.pt"])


# A backend that is busy.


def test_a_busy_backend_gets_the_same_page_after_the_time_that_it_asks_for(export, backend):
    backend.faults["send"] = BusyError("503", retry_after=30)
    export.log(range(3)).step()
    backend.faults.clear()
    export.step(after=29)
    assert (backend.steps, export.saved.error) == ([], "503")
    export.step(after=1)
    assert (backend.steps, export.saved.error) == ([0, 1, 2], None)


def test_the_back_off_grows_to_a_minute_and_starts_over_once_a_page_arrives(export, backend):
    def seconds_to_next_try():
        tries = backend.calls.count("send")
        return next(n for n in range(1, 99) if export.step(after=1) is not None and backend.calls.count("send") > tries)

    backend.faults["send"] = busy = BusyError("503")
    export.log(range(12)).step()
    waits = [seconds_to_next_try() for _ in range(14)]
    assert (waits[0], 30 <= waits[-1] <= 60) == (1, True)
    backend.faults.clear()
    seconds_to_next_try()
    backend.faults["send"] = busy
    assert [seconds_to_next_try(), seconds_to_next_try()] == [1, 1]


def fail_for(export, wall, seconds, *, throttled):
    export.backend.window, export.backend.faults["send"] = 12, BusyError("no", throttled=throttled)
    for _ in range(seconds // 100):
        export.step(after=100)
        wall.now += 100
    export.backend.faults.clear()


def test_a_backlog_behind_long_throttling_is_thinned_to_its_extremes_and_counted(export, backend, wall):
    for step in range(100):
        export.rank.log(step, x={37: 9.0, 61: -9.0}.get(step, 1.0))
    fail_for(export.end(), wall, THIN_AFTER + 200, throttled=True)
    assert export.delivers()
    assert len(backend.steps) <= backend.window
    assert {37, 61, 99} <= set(backend.steps)
    assert (
        export.saved.thinned == backend.descriptions[-1].summary["ranklog/thinned_values"] == 100 - len(backend.steps)
    )


@pytest.mark.parametrize(
    ("seconds", "throttled", "calm"),
    [(THIN_AFTER - 100, True, 0), (THIN_AFTER + 200, False, 0), (THIN_AFTER + 200, True, 400)],
    ids=["brief throttling", "an outage", "throttling that ended long ago"],
)
def test_any_other_backlog_is_sent_whole(export, backend, wall, seconds, throttled, calm):
    fail_for(export.log(range(100)).end(), wall, seconds, throttled=throttled)
    wall.now += calm
    assert (export.delivers(), backend.steps, export.saved.thinned) == (True, list(range(100)), 0)


def test_a_backend_that_has_throttled_gets_few_rows_ahead_of_its_confirmations(export, backend, wall):
    fail_for(export.log(range(2100)), wall, 100, throttled=True)
    backend.window, backend.confirms = 1000, False
    assert (export.delivers(), len(backend.steps)) == (False, 2000)


# A backend that refuses something.


@pytest.mark.parametrize("bad", [{0}, {37}, {63}, {20, 21}], ids=str)
def test_a_refused_row_is_found_by_halves_and_costs_no_other(export, backend, bad):
    backend.window, backend.refuses = 64, lambda entry: entry.step in bad
    assert export.log(range(64)).end().delivers()
    assert backend.steps == [step for step in range(64) if step not in bad]
    assert (export.saved.rejected, export.saved.last_refusal) == (len(bad), "one row: bad value")
    assert backend.calls.count("send") <= 14 * len(bad)


def test_a_row_that_was_passed_over_is_not_sent_again_by_the_next_exporter(export, backend):
    backend.refuses = lambda entry: entry.step == 1
    export.log(range(2)).delivers()
    backend.open = lambda known: 1
    export.log([2]).end().open()
    assert (export.delivers(), backend.steps, export.saved.rejected) == (True, [0, 2], 1)


def test_while_rows_are_in_doubt_no_line_or_summary_shares_their_requests(export, backend):
    export.saved = Progress("uid", Destination(), suspect=2, window=2)
    backend.confirms = False
    export.rank.add(Console, "hello", False)
    export.log(range(2)).end()
    for _ in range(5):
        export.step()
    assert (backend.steps, backend.lines, [each.latest for each in backend.descriptions]) == ([0, 1], [], [{}])
    backend.confirmed = 2
    assert (export.delivers(), backend.lines, backend.descriptions[-1].latest) == (True, ["hello"], {"x": 1.0})


def test_a_row_whose_media_is_refused_keeps_its_numbers(export, backend):
    backend.refuses = lambda entry: "sample" in entry.data
    assert export.add_media([0]).end().delivers()
    assert [entry.data for page in backend.pages for entry in page] == [{"x": 1.0}]
    assert (export.saved.rejected, export.saved.last_refusal) == (1, "the media at step 0: bad value")


def test_a_refusal_that_ends_the_connection_leaves_the_search_to_the_next_exporter(export, backend):
    backend.faults["send"] = RejectedError("bad value", can_go_on=False)
    with pytest.raises(RejectedError):
        export.log(range(4)).step()
    backend.faults.clear()
    export.open().step()
    assert backend.steps == [0, 1]


# What goes beside the rows, and the end.

SIDE_CALLS = ["describe", "send_observations", "send_alert", "upload"]


def with_everything(export):
    export.rank.config(lr=0.1).add(Console, "hello", False).log(10, loss=float("nan"))
    return export.add_file("model.pt").log(range(10)).end()


@pytest.mark.parametrize("call", SIDE_CALLS)
def test_a_failing_side_task_holds_up_the_close_and_no_row(export, backend, call):
    backend.faults[call] = BusyError("503")
    assert not with_everything(export).delivers()
    assert (export.saved.position, backend.outcomes) == (11, [])
    assert export.saved.held_up.endswith("must wait: 503")
    backend.faults.clear()
    assert (export.delivers(), export.saved.held_up) == (True, None)
    assert (backend.lines, backend.alerts, backend.files) == (["hello"], ["non_finite"], ["model.pt"])
    assert (backend.descriptions[-1].config, backend.calls[-1]) == ({"lr": 0.1}, "close")


def test_a_side_task_waits_as_long_as_the_backend_asks(export, backend):
    backend.faults["upload"] = BusyError("503", retry_after=30)
    export.add_file("model.pt").log([0]).step()
    backend.faults.clear()
    export.step(after=29)
    assert backend.files == []
    export.step(after=1)
    assert backend.files == ["model.pt"]


def test_an_upload_that_hangs_holds_up_the_close_and_no_row(export, backend):
    release = threading.Event()
    backend.upload = lambda item: None if release.wait(10) else pytest.fail("never released")
    exporter = export.add_file("model.pt").log(range(10)).end().open()
    pauses = [exporter.step() for _ in range(10)]
    release.set()
    assert (None in pauses, export.saved.position, export.saved.files) == (False, 10, 0)
    assert (export.delivers(), export.saved.files) == (True, 1)


def test_a_broken_side_task_ends_the_exporter_only_once_the_rows_are_safe(export, backend):
    backend.faults["upload"], backend.confirms = KeyError("broken"), False
    export.add_file("model.pt").log(range(3)).end()
    for _ in range(3):
        export.step()
    backend.confirmed = 3
    with pytest.raises(KeyError):
        export.step()


def test_every_console_line_is_sent_before_the_close(export, backend):
    for number in range(3500):
        export.rank.add(Console, str(number), False)
    assert export.end().delivers()
    assert backend.lines == list(map(str, range(3500)))


def test_every_file_is_sent_before_the_close(export, backend):
    assert export.add_file("a").add_file("b").add_file("c").end().delivers()
    assert backend.files == ["a", "b", "c"]


def test_a_direct_backend_gets_media_apart_from_its_rows(export, backend):
    attached = []
    backend.attach = lambda entry: attached.append(entry.step)
    backend.window = 1000
    assert export.add_media(range(500)).end().delivers()
    assert ([entry.data for entry in backend.pages[0]], attached) == ([{"x": 1.0}] * 500, list(range(500)))


@pytest.mark.parametrize("kind", ["finished", "failed"])
def test_a_run_is_closed_only_after_its_end_with_its_verdict_and_last_values(export, backend, bench, kind):
    assert (export.log(range(3)).delivers(), backend.outcomes) == (False, [])
    assert (export.log(range(3, 20)).end(kind).delivers(), backend.outcomes) == (True, [kind])
    assert (backend.steps, backend.descriptions[-1].latest) == (list(range(20)), {"x": 19.0})
    assert export.saved.is_done(bench.state)


def test_a_close_is_proof_of_the_rows_and_one_that_fails_is_none(export, backend, bench):
    backend.faults["close"], backend.confirms = BusyError("503"), False
    assert not export.log(range(3)).end().delivers()
    assert (export.saved.position, export.saved.is_done(bench.state)) == (0, False)
    backend.faults.clear()
    export.step()
    assert backend.outcomes == []
    assert (export.delivers(), export.saved.position, export.saved.error) == (True, 3, None)


def test_a_snapshot_of_a_live_run_is_delivered_with_no_verdict(export, backend, bench):
    export.log(range(10))
    bench.recorder.state.snapshot = True
    bench.send()
    assert (export.delivers(), backend.steps, backend.outcomes) == (True, list(range(10)), [None])
    assert (bench.state.state, export.saved.is_done(bench.state)) == ("running", True)

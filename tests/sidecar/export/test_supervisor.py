"""The supervisor's step, with exporters that are no processes and do as the test says."""

import pytest
from msgspec import structs

from ranklog._base.home import Home
from ranklog._contract.protocol import Destination, RunSpec
from ranklog_sidecar.export.child import SEARCHING, STUCK
from ranklog_sidecar.export.routing import Routing
from ranklog_sidecar.export.slots import Slots
from ranklog_sidecar.export.supervisor import Supervisor
from ranklog_sidecar.settings import Settings
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import LOCAL, Accounts
from ranklog_sidecar.store.journal import RunState
from ranklog_sidecar.store.progress import Progress
from tests.support.steps import Clock

URL, OTHER_URL = "https://one.invalid", "https://two.invalid"


class Child:
    """It runs until the test gives it an exit code."""

    def __init__(self, assignment):
        self.assignment = assignment
        self.code = self.patience = None
        self.silence = 0.0
        self.asked_to_stop = False

    def exit_code(self):
        return self.code

    def silent_for(self):
        return self.silence

    def ask_to_stop(self):
        self.asked_to_stop = True

    def kill(self):
        self.code = -9

    def reap(self, patience=0.0):
        self.patience = patience


class Run:
    """A live run that goes to W&B, its supervisor, and each exporter that this has started."""

    def __init__(self, home, slots, id="run", *, user=LOCAL.name, key="key", backend="wandb", offline=False):
        self.clock, self.slots, self.backend, self.children, self.start_error = Clock(), slots, backend, [], None
        self.directory = Store(home).place(user, id)
        self.directory.make(id)
        self.state = RunState("uid", RunSpec(id, "name", "project"), 1.0)
        self.send_to(Destination(offline, URL), key)
        routing = Routing(Accounts(home), None, {})
        self.supervisor = Supervisor(self.directory, Settings(), slots, routing, self._start, self.clock)

    @property
    def child(self):
        return self.children[-1]

    @property
    def progress(self):
        return Progress.load(self.directory, self.state, self.backend)

    def send_to(self, destination, key):
        self.state.spec = structs.replace(self.state.spec, destinations={self.backend: destination})
        if key:
            self.directory.save_key(self.backend, destination.url, key)

    def record(self, **fields):
        """As its exporter would."""
        structs.replace(self.progress, **fields).save(self.directory)

    def step(self, after=0.25, *, keep_keys=False):
        self.clock.now += after
        return self.supervisor.step(self.state, keep_keys=keep_keys)

    def exit(self, code):
        self.child.code = code
        return self.step()

    def seconds_to_restart(self):
        started = len(self.children)
        return next(n for n in range(1, 999) if self.step(1) and len(self.children) > started)

    def _start(self, directory, program, assignment):
        if self.start_error:
            raise self.start_error
        self.children.append(Child(assignment))
        return self.child


@pytest.fixture
def make(tmp_path):
    """Its runs share one slot, and have had their first step."""
    home, slots = Home(tmp_path).prepare(), Slots(1)

    def make(*args, **options):
        run = Run(home, slots, *args, **options)
        run.step()
        return run

    return make


@pytest.fixture
def run(make):
    return make()


# Starting.


def test_a_backend_gets_one_exporter_with_its_key_and_destination(run):
    assert (run.step(), run.step(3600), len(run.children), run.child.asked_to_stop) == (True, True, 1, False)
    assignment = run.child.assignment
    assert (assignment.backend, assignment.key, assignment.destination) == ("wandb", "key", Destination(url=URL))


def test_a_run_with_no_key_says_so_and_starts_once_it_has_one(make):
    run = make(key=None)
    assert (run.step(), run.children) == (False, [])
    assert "there is no API key; set WANDB_API_KEY" in run.progress.error
    run.send_to(Destination(url=URL), "late")
    assert (run.step(), run.child.assignment.key) == (True, "late")


def test_an_offline_run_waits_for_its_end_and_is_given_no_key(make):
    run = make(offline=True)
    assert (run.step(), run.children) == (False, [])
    run.state.settled = True
    assert (run.step(), run.child.assignment.key) == (True, None)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"backend": "nosuch"}, "'nosuch' is not a backend"),
        ({"id": "a/b"}, "W&B refuses the id"),
        ({"user": "ana"}, f"may not send to {URL}"),
    ],
)
def test_a_run_that_cannot_be_sent_says_why_and_gets_no_exporter(make, options, reason):
    run = make(**options)
    assert (run.step(), run.children) == (False, [])
    assert reason in run.progress.error


def test_an_exporter_that_cannot_start_frees_its_slot_and_is_tried_again(run):
    run.start_error = OSError("no memory")
    assert (run.exit(0), run.slots.used) == (True, 0)
    run.start_error = None
    assert run.seconds_to_restart() == 5


# Restarting.


@pytest.mark.parametrize(("code", "cause"), [(1, "ended with code 1"), (-9, "ended with signal 9")])
def test_an_exporter_that_dies_is_reported_and_restarted_after_a_pause(run, code, cause):
    assert (run.exit(code), len(run.children), run.slots.used) == (True, 1, 0)
    assert cause in run.progress.error
    assert run.seconds_to_restart() == 1


def test_an_exporters_own_account_of_its_failure_is_kept_and_told_to_the_job(run):
    run.record(error="W&B answered 401")
    run.exit(1)
    assert list(run.supervisor.notices().values()) == [
        "wandb: W&B answered 401. Nothing is lost; the journal has it all."
    ]


def test_the_back_off_grows_to_five_minutes_and_starts_over_once_rows_arrive(run):
    waits = [run.exit(1) and run.seconds_to_restart() for _ in range(18)]
    assert (waits[0], 150 <= waits[-1] <= 300) == (1, True)
    run.record(position=1)
    run.exit(1)
    assert run.seconds_to_restart() == 1


def test_an_exporter_that_searches_for_a_refused_row_is_restarted_at_once(run):
    run.exit(SEARCHING)
    assert (len(run.children), run.progress.error) == (2, None)


def test_a_stuck_run_is_left_alone_until_a_sync(run):
    run.record(error="the run was deleted")
    assert (run.exit(STUCK), run.step(86400), len(run.children)) == (False, False, 1)
    assert (run.progress.error, run.progress.stuck) == ("the run was deleted", True)
    run.supervisor.retry_now()
    assert (run.step(0), len(run.children), run.progress.error, run.progress.stuck) == (True, 2, None, False)


def test_a_sync_that_comes_just_before_the_verdict_stuck_gets_one_try_of_its_own(run):
    run.supervisor.retry_now()
    assert (run.exit(STUCK), len(run.children)) == (True, 2)
    assert (run.exit(STUCK), len(run.children)) == (False, 2)


def test_a_sync_cuts_a_back_off_short(run):
    run.exit(1)
    run.supervisor.retry_now()
    run.step(0)
    assert len(run.children) == 2


def test_a_hung_exporter_is_killed_and_replaced(run):
    run.child.silence = 119
    assert (run.step(), run.child.code) == (True, None)
    run.child.silence = 121
    assert (run.step(), run.child.code) == (True, -9)
    run.step()
    assert (run.progress.error, run.seconds_to_restart()) == ("the SDK did not return within 120 s", 1)


@pytest.mark.parametrize(("url", "key"), [(URL, "new"), (OTHER_URL, "key")], ids=["key", "destination"])
def test_a_change_replaces_the_exporter_once_the_old_one_has_gone(run, url, key):
    run.send_to(Destination(url=url), key)
    assert (run.step(), run.step(), run.child.asked_to_stop, len(run.children)) == (True, True, True, 1)
    run.exit(1)
    assert (run.child.assignment.destination.url, run.child.assignment.key, run.progress.error) == (url, key, None)


def test_a_new_key_gives_a_stuck_run_another_try(run):
    run.exit(STUCK)
    run.send_to(Destination(url=URL), "new")
    assert (run.step(), run.child.assignment.key) == (True, "new")


# Taking turns.


def test_a_run_waits_for_a_slot_and_gets_it_when_anothers_turn_is_over(make):
    first, second = make("first"), make("second")
    assert (second.children, "waiting for one of the daemon's" in second.progress.error) == ([], True)
    assert (first.step(59), first.child.asked_to_stop) == (True, False)
    assert (first.step(2), first.child.asked_to_stop) == (True, True)
    assert (first.exit(0), second.step()) == (True, True)
    assert (first.supervisor.running, second.supervisor.running) == (False, True)


@pytest.mark.parametrize(("throttled_since", "gives_way"), [(None, True), (1.0, False)], ids=["outage", "throttling"])
def test_a_failing_exporter_gives_way_soon_unless_it_is_throttled(make, throttled_since, gives_way):
    first, _ = make("first"), make("second")
    first.record(error="no", throttled_since=throttled_since)
    first.step(6)
    assert first.child.asked_to_stop == gives_way


def test_an_exporter_keeps_its_slot_until_its_upload_is_over(make):
    first, _ = make("first"), make("second")
    first.state.counts.files = 1
    assert (first.step(61), first.child.asked_to_stop) == (True, False)
    first.record(files=1)
    assert (first.step(), first.child.asked_to_stop) == (True, True)


def test_an_offline_exporter_keeps_its_slot_since_it_would_have_to_start_over(make):
    offline = make("offline", offline=True)
    offline.state.settled = True
    offline.step()
    online = make("online")
    assert (offline.step(61), offline.child.asked_to_stop, online.slots.waiting) == (True, False, 1)


def test_a_run_that_has_not_been_seen_yet_goes_before_one_that_has_had_a_turn(make):
    first, second = make("first"), make("second")
    first.exit(0)
    second.step()
    third = make("third")
    second.exit(0)
    assert (first.step(), third.step()) == (True, True)
    assert [run.supervisor.running for run in (first, second, third)] == [False, False, True]


# The end.


def test_the_key_and_the_sdks_files_go_after_delivery_and_the_last_writer(run):
    (work := run.directory.backend("wandb") / "work").mkdir(parents=True)
    run.state.settled = True
    run.record(closed=(run.state.counts.revision, True))
    assert (run.step(), work.exists(), run.directory.holds_keys()) == (True, True, True)
    run.child.code = 0
    assert (run.step(keep_keys=True), work.exists(), run.directory.holds_keys()) == (False, False, True)
    assert (run.step(), run.directory.holds_keys(), len(run.children), run.slots.used) == (False, False, 1, 0)


def test_a_run_that_has_changed_since_its_close_keeps_its_key_and_is_sent_again(run):
    run.record(closed=(run.state.counts.revision, True))
    run.state.settled, run.state.counts.revision = True, run.state.counts.revision + 1
    assert (run.exit(0), len(run.children), run.directory.holds_keys()) == (True, 2, True)


def test_stop_gives_the_exporter_time_to_end_and_frees_its_slot(run):
    run.supervisor.stop()
    assert (run.child.asked_to_stop, run.child.patience, run.supervisor.running, run.slots.used) == (True, 4, False, 0)
    assert run.directory.holds_keys()

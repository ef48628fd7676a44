"""What a backend never gets is counted by reason, and exactly once."""

import contextlib
import random
import time
from collections import Counter

import msgspec
import pytest

from ranklog._contract.protocol import Destination
from ranklog._contract.records import Attachments, Media
from ranklog_sidecar.backends import BusyError, RejectedError
from ranklog_sidecar.backends.interface import DAMAGED
from ranklog_sidecar.store.journal import DamageError
from ranklog_sidecar.store.journal.state import Gaps
from ranklog_sidecar.store.ledger import THINNED
from ranklog_sidecar.store.progress import Progress
from tests.sidecar.export.test_exporter import THIN_AFTER, Export, Memory
from tests.support.steps import Clock

NO_TEXT = "it takes no text"
REFUSED = "the backend refused their row"


class Killed(BaseException):
    pass


def counts(saved):
    return {each.reason: each.values + each.files + each.others for each in saved.ledger.views()}


class Exact(Memory):
    """It says where it stands, takes no text, and refuses some rows. `fate` decides where a call fails."""

    window = 12

    def __init__(self, blobs, held, fate):
        super().__init__(blobs)
        self._held, self._fate = held, fate
        self._queued = []

    def open(self, known):
        self.confirmed = self._held[-1].number if self._held else 0
        return self.confirmed

    def screen(self, entries):
        for entry in entries:
            self.leave_out(entry, NO_TEXT, keys=[key for key, value in entry.data.items() if isinstance(value, str)])

    def send(self, entries):
        self._fate(busy=True)
        if any("poison" in entry.data for entry in entries):
            raise RejectedError("bad value")
        for entry in entries:
            numbers = {key: value for key, value in entry.data.items() if not isinstance(value, str)}
            self._held.append(entry._replace(data=numbers))
            self._fate(busy=False)
        self.confirmed = entries[-1].number


@pytest.mark.parametrize("seed", range(30))
def test_what_arrived_and_what_is_counted_add_up_through_kills_throttling_and_refusals(bench, monkeypatch, seed):
    rng, export, held = random.Random(seed), Export(bench), []
    monkeypatch.setattr(time, "time", wall := Clock())
    for step in range(200):
        extra = rng.choice([{}, {}, {"note": "text"}, {"note": "text", "y": 1.0}])
        export.rank.log(step, x=rng.random(), **extra, **({"poison": 1} if rng.random() < 0.01 else {}))
    export.end()
    is_dead, save = False, export._save
    throttled_until = wall.now + rng.choice([0, 2 * THIN_AFTER])

    def fate(*, busy):
        nonlocal is_dead
        if busy and (wall.now < throttled_until or rng.random() < 0.2):
            raise BusyError("429", throttled=True)
        if rng.random() < 0.05:
            is_dead = True
            raise Killed

    export._save = lambda value: None if is_dead else save(value)
    for _ in range(2000):
        if export.exporter is None or is_dead:
            is_dead, export.backend = False, Exact(export.blobs, held, fate)
            export.saved = msgspec.json.decode(msgspec.json.encode(export.saved), type=Progress)
            export.open()
        wall.now += 100
        with contextlib.suppress(Killed):
            if export.step(after=100) is None:
                break
    assert export.saved.is_done(bench.state)

    arrived = {(entry.number, key) for entry in held for key in entry.data}
    lacking = Counter(
        "text" if key == "note" else "number"
        for entry in bench.journal.entries_after(0)
        for key in entry.data
        if (entry.number, key) not in arrived
    )
    found = counts(export.saved)
    assert (sum(found.values()), export.saved.ledger.unconfirmed) == (lacking.total(), {})
    assert found[NO_TEXT] <= lacking["text"] <= found[NO_TEXT] + found.get(REFUSED, 0)
    assert set(found) <= {NO_TEXT, REFUSED, THINNED}


def test_a_backend_that_writes_the_run_anew_counts_nothing_twice(bench):
    export = Export(bench).add_file("model.pt").log(range(6)).end()
    for _ in range(3):
        export.backend = backend = Memory(export.blobs)
        backend.starts_over, backend.open = True, lambda known: 0
        backend.screen = lambda entries, backend=backend: [backend.leave_out(each, "no") for each in entries]
        backend.upload = lambda item, backend=backend: backend.leave_out(item, "no files")
        backend.describe = lambda _, backend=backend: backend.leave_out("the config", "no config")
        export.saved.files = 0
        export.open()
        assert (export.delivers(), counts(export.saved)) == (True, {"no": 6, "no files": 1, "no config": 1})


def test_media_that_goes_apart_is_counted_once_though_its_call_is_made_again(bench):
    export, tries = Export(bench), Counter()

    def attach(entry):
        export.backend.leave_out(entry, "full", keys=["sample"])
        tries[entry.step] += 1
        if tries[entry.step] < 3:
            raise BusyError("503")

    export.backend.attach = attach
    export.add_media(range(4)).end()
    export.step()
    export.open()
    assert (export.delivers(), counts(export.saved)) == (True, {"full": 4})


def test_a_plugins_plain_refusals_count_once_for_a_page_that_is_sent_again(bench):
    export, faults = Export(bench), [BusyError("503")] * 2
    backend, send = export.backend, export.backend.send

    def refusing(entries):
        backend.refusals.extend("Tiny takes no media" for _ in entries)
        if faults:
            raise faults.pop()
        send(entries)

    backend.send = refusing
    assert (export.log(range(10)).end().delivers(), counts(export.saved)) == (True, {"Tiny takes no media": 10})


def test_damaged_content_is_left_out_and_holds_nothing_up(bench):
    def read(_):
        raise DamageError("it does not match its hash")

    export = Export(bench)
    export.backend.attach = export.backend.upload = read
    export.rank.add(Attachments, 0, {"sample": [Media("text", text="a sample")]})
    assert export.add_file("model.pt").log([0]).end().delivers()
    assert [(each.reason, each.values, each.files) for each in export.saved.ledger.views()] == [(DAMAGED, 1, 1)]


def test_the_counts_of_a_release_without_a_ledger_are_kept_through_every_later_save():
    text = b'{"journal": "uid", "destination": {}, "position": 9, "thinned": 5, "rejected": 2}'
    for _ in range(2):
        found = msgspec.json.decode(text, type=Progress)
        assert (found.thinned, found.rejected, len(found.ledger.views())) == (5, 2, 2)
        text = msgspec.json.encode(found)


def test_a_step_that_lacks_some_ranks_parts_is_only_in_the_journal(bench):
    state = msgspec.structs.replace(bench.state, gaps=Gaps(incomplete=3), settled=True)
    view = Progress("uid", Destination(), closed=(state.counts.revision, True), backend="wandb").view(state)
    assert (view.shown_state, [each.values for each in view.only_in_journal]) == ("incomplete", [3])

"""The same calls give the same journal, in any order of arrival and with any delay.

One machine makes a job's calls, and delivers them to a journal piecemeal, late, and through restarts of the daemon. At
the end, a second journal gets the same calls at once and in their true order.
"""

import math
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from msgspec import structs

from ranklog._contract.records import Labels, Values
from ranklog_sidecar.backends.wandb.steps import WandbSteps
from ranklog_sidecar.export.rows import filled_in
from tests.support.properties import examples
from tests.support.wire import Bench, Script, Stream

KEYS = st.lists(st.sampled_from(["loss", "val", "epoch"]), min_size=1, max_size=2, unique=True)
SOME = st.integers(0, 99)


class Native(Stream):
    """Counts each key's steps as `ranklog.log` does."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.steps, self.given = Counter(), set()

    def log(self, step=None, time=None, weight=1.0, **data):
        for key, value in data.items():
            if step is not None:
                self.steps[key] = step
                self.given.add(key)
            self.add(Values, self.steps[key], weight, {key: value}, key not in self.given, time=time)
            self.steps[key] += 1


class Job(RuleBasedStateMachine):
    whole_rows = False

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.bench = self.journal("late")
        self.clock, self.value = 0.0, 0
        self.streams, self.ranks, self.guest = [], [], None

    def journal(self, name):
        return Bench(Path(self.folder.name) / name, whole_rows=self.whole_rows, grace=10)

    def tick(self):
        self.clock += 1
        return self.clock

    def start(self, size, kind):
        spec = {"name": "first", "named": True, "tags": ("a",)}
        self.ranks = [
            kind(rank, size, started=self.tick(), spec=spec, generation=str(self.clock)) for rank in range(size)
        ]
        for stream in self.ranks:
            stream.hello = structs.replace(stream.hello, node="node", generation=self.ranks[0].hello.generation)
        self.streams += self.ranks

    def log(self, stream, keys, weight=1.0, step=None, commit=None):
        self.value += 1
        data = dict.fromkeys(keys, math.exp(self.value**0.5))  # no two means are equal
        if isinstance(stream, Native):
            stream.log(step, self.tick(), weight, **data)
        elif step is None or step >= stream.step:
            stream.log(step, commit, self.tick(), **data)

    @initialize(size=st.integers(1, 3), may_overtake=st.booleans())
    def begin(self, size, may_overtake):
        """Only a resume on another host can overtake the attempt before it. A vendor cannot give back what it got."""
        self.may_overtake = may_overtake
        self.start(size, Script if self.whole_rows else Native)

    @rule(keys=KEYS, times=st.integers(1, 14), weight=st.sampled_from([1.0, 3.0]))
    def all_ranks_log(self, keys, times, weight):
        for _ in range(times):
            for stream in self.ranks:
                self.log(stream, keys, weight**stream.hello.rank)

    @rule(who=SOME, keys=KEYS, own=st.booleans(), commit=st.sampled_from([None, None, False]))
    def one_rank_logs(self, who, keys, own, commit):
        rank = who % len(self.ranks)
        self.log(self.ranks[rank], [f"own{rank}"] if own else keys, commit=commit)

    @rule(keys=KEYS, step=st.integers(0, 30))
    def all_ranks_give_a_step(self, keys, step):
        for stream in self.ranks:
            self.log(stream, keys, step=step)

    @rule(key=st.sampled_from(["score", "val"]), step=st.sampled_from([None, None, 2, 5000]), leaves=st.booleans())
    def a_guest_logs(self, key, step, leaves):
        if self.guest is None:
            self.guest = Native(role="guest", started=self.tick())
            self.streams.append(self.guest)
        self.log(self.guest, [key], step=step)
        if leaves:
            self.guest.end(time=self.tick())
            self.guest = None

    @rule(who=SOME, name=st.sampled_from(["x", "y"]))
    def a_rank_renames(self, who, name):
        self.ranks[who % len(self.ranks)].add(Labels, name, (name,), name, time=self.tick())

    @precondition(lambda self: len(self.streams) < 8)
    @rule(size=st.integers(1, 3), is_native=st.booleans(), ending=st.sampled_from(["finished", "failed"]))
    def resume(self, size, is_native, ending):
        for stream in self.ranks:
            stream.end(ending, self.tick())
        if not self.may_overtake:
            for stream in reversed(self.streams):
                self.bench.send(stream)
        self.start(size, Script if self.whole_rows and not is_native else Native)

    @rule(who=st.lists(SOME, min_size=1, max_size=3), size=st.sampled_from([None, None, 0, 100]))
    def deliver(self, who, size):
        streams = list(dict.fromkeys(self.streams[each % len(self.streams)] for each in who))
        positions = self.bench.recorder.commit([stream.batch(size=size) for stream in streams], self.bench.now)
        for stream, position in zip(streams, positions, strict=True):
            stream.position = position

    @rule(seconds=st.sampled_from([4, 11, 31, 301]))
    def wait(self, seconds):
        heard = [stream for stream in self.streams if stream.hello.writer in self.bench.recorder.writers]
        self.bench.send(*(stream for stream in heard if stream.position == len(stream.data)), after=seconds)

    @rule()
    def restart_the_daemon(self):
        self.bench.restart()

    def check_the_vendor(self):
        """A row that has only changed its step is not sent again. One that a late guest had displaced is put back."""
        sent, values_at = Counter(), defaultdict(list)
        for step, data in self.bench.exported():
            for key, value in data.items():
                before = values_at[step, key]
                is_put_back = value in before and before[-1] != value
                sent[key, value] += not is_put_back
                before.append(value)
        rows = {(row.key, row.value) for row in self.bench.reader.history() if row.key != "val"}  # guests share that
        assert [row for row in rows if sent[row] == 0] == []
        assert self.may_overtake or [row for row in rows if sent[row] > 1] == []

    def teardown(self):
        prompt = self.journal("prompt")
        try:
            for stream in filter(None, (*self.ranks, self.guest)):
                stream.end(time=self.tick())
            late = outcome(self.bench, [[stream] for stream in reversed(self.streams)])
            for stream in self.streams:
                stream.position = 0
            assert late == outcome(prompt, [self.streams])
            self.check_the_vendor()
        finally:
            self.bench.journal.close()
            prompt.journal.close()
            self.folder.cleanup()


class InterceptedJob(Job):
    whole_rows = True

    def check_the_vendor(self):
        """W&B has no more rows than the calls make. A guest's row may be shared in one order, and not in another."""
        journal, sources, steps = self.bench.journal, self.bench.reader.roster.sources, WandbSteps(own=True)
        taken = [entry for entry in filled_in(journal, journal.entries_after(0)) if steps.place(entry) is None]
        origins = ((step, sources[point.writer]) for step, points in journal.points_after(-1) for point in points)
        rows = {(step, source.writer if source.is_helper else source.attempt) for step, source in origins}
        assert self.may_overtake or len(taken) <= len(rows)


def outcome(bench, lots):
    for lot in lots:
        bench.send(*lot, after=1)
    bench.send(after=11).send(after=11).send(after=11)
    reader, spec = bench.reader, bench.state.spec
    return {
        "rows": [(row.key, row.step, row.value, row.n, row.attempt) for row in reader.history()],
        "ranks": [bench.rows(rank=rank) for rank in range(3)],
        "latest": reader.latest,
        "labels": (spec.name, spec.tags, spec.notes),
        "settled": bench.state.settled,
    }


@pytest.mark.parametrize("machine", [Job, InterceptedJob])
def test_the_same_calls_give_the_same_journal(machine):
    run_state_machine_as_test(machine, settings=examples(60))

"""Writers without processes, for tests of the daemon's side."""

import contextlib
import itertools

from msgspec import structs

from ranklog._base import UnreachableError
from ranklog._contract import records
from ranklog._contract.protocol import Batch, Ending, Hello, RunSpec, Status
from ranklog._contract.records import Config, Define, Values
from ranklog._link import transports
from ranklog_sidecar.ingest.recorder import Recorder
from ranklog_sidecar.read.reader import Reader
from ranklog_sidecar.settings import Settings
from ranklog_sidecar.store.blobs import Blobs
from ranklog_sidecar.store.journal import Journal, RunState

_numbers = itertools.count(1)


class Stream:
    """One writer's records, and batches of them."""

    def __init__(
        self, rank=0, world_size=None, *, run="run", role="rank", started=1.0, host="host", spec=None, **hello
    ):
        spec = RunSpec(**{"id": run, "name": "name", "project": "project"} | (spec or {}))
        self.hello = Hello(f"{next(_numbers):016x}", spec, role, rank, host, 100 + rank, started, **hello)
        self.status = Status(world_size)
        self.stack = self.pulse = None
        self.data = bytearray()
        self.position = 0
        self._serials = itertools.count()

    def add(self, kind, *fields, time=None):
        serial = next(self._serials)
        return self.add_payload(records.encode(kind(serial, time or self.hello.started + serial / 1000, *fields)))

    def add_payload(self, payload):
        self.data += records.frame(payload, records.salt_of(self.hello.writer))
        return self

    def log(self, step, weight=1.0, time=None, **data):
        return self.add(Values, step, weight, data, time=time)

    def define(self, pattern, reduce=None, per_rank=None, summary=None):
        return self.add(Define, pattern, reduce, per_rank, summary)

    def config(self, **data):
        return self.add(Config, data)

    def end(self, kind="finished", time=50.0, **fields):
        self.status = structs.replace(self.status, ending=Ending(kind, time, **fields))
        return self

    def batch(self, start=None, size=None):
        start = self.position if start is None else start
        end = len(self.data) if size is None else min(len(self.data), start + size)
        return Batch(
            self.hello.run.id,
            self.hello.writer,
            start,
            bytes(self.data[start:end]),
            drained=end == len(self.data),
            status=self.status,
            hello=self.hello,
            stack=self.stack,
            pulse=self.pulse,
        )

    def is_asked_for_its_stack(self, bench):
        writer = bench.recorder.writers.get(self.hello.writer)
        return writer is not None and bench.recorder.monitor.wants_stack(writer)


class Script(Stream):
    """Counts its rows as an intercepted `wandb.log` does."""

    def __init__(self, *args, quiet=False, spec=None, **kwargs):
        super().__init__(*args, spec={"whole_rows": True} | (spec or {}), **kwargs)
        self.status = structs.replace(self.status, quiet=quiet)
        self.step, self.counted = 0, True

    def log(self, step=None, commit=None, time=None, **data):
        if step is not None:
            self.step, self.counted = step, False
        self.add(Values, self.step, 1.0, data, self.counted, time=time)
        self.step += bool(commit or (commit is None and step is None))
        self.status = structs.replace(self.status, next_step=self.step)
        return self


def send_all(env, *streams):
    """To the real daemon that these variables lead to."""
    with contextlib.closing(transports.connect(env["RANKLOG_ADDRESS"], env["RANKLOG_TOKEN"])) as transport:
        for stream in streams:
            while True:
                batch = stream.batch(size=2**20)
                try:
                    stream.position = transports.send(transport, batch).position
                except UnreachableError:  # as a rank's sender would, it sends a batch again that got no reply
                    stream.position = transports.send(transport, batch).position
                if stream.position == len(stream.data):
                    break


class Bench:
    """A real journal and recorder, with a clock that the test moves."""

    def __init__(self, path, *, whole_rows=False, written_for=None, **settings):
        self.path, self.now = path, 1000.0
        self._settings = Settings(**settings)
        spec = RunSpec("run", "name", "project", whole_rows=whole_rows, written_for=written_for)
        Journal.create(path, RunState("uid", spec, 1.0))
        self.journal = Journal(path, writable=True)
        self.journal._db.execute("PRAGMA synchronous = OFF")
        self.restart()

    def restart(self):
        self.recorder = Recorder(self.journal, Blobs(self.path.parent / "blobs"), self._settings, self.now)

    def send(self, *streams, after=0.0):
        self.now += after
        positions = self.recorder.commit([stream.batch() for stream in streams], self.now)
        for stream, position in zip(streams, positions, strict=True):
            stream.position = position
        while self.recorder.has_backlog:
            self.recorder.commit([], self.now)
        return self

    @property
    def state(self):
        return self.journal.state()

    @property
    def reader(self):
        return Reader(self.journal)

    def alerts(self):
        return [(a.kind, a.rank, a.active) for a in (each.finding.alert for each in self.journal.alerts_after(0))]

    def rows(self, key=None, rank=None):
        return [(row.step, row.value, row.n) for row in self.reader.history(key, rank)]

    def exported(self):
        return [(entry.step, entry.data) for entry in self.journal.entries_after(0)]

"""A real supervisor and its real exporters, with the test for a rank."""

import os
import time

from ranklog._backends import installed
from ranklog._contract.protocol import Destination
from ranklog_sidecar.export.routing import Routing
from ranklog_sidecar.export.slots import Slots
from ranklog_sidecar.export.supervisor import Supervisor
from ranklog_sidecar.settings import Settings
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import LOCAL, Accounts
from ranklog_sidecar.store.progress import Progress
from tests.support.lab import eventually, only
from tests.support.wire import Bench, Stream


class Delivery:
    """One run on its way to one backend. The test is its rank, and steps its supervisor."""

    def __init__(self, lab, name, vendor):
        self.lab, self.name, self.vendor = lab, name, vendor
        self.rank = Stream(world_size=1, started=time.time())
        self.run = Store(lab.home.prepare()).place(LOCAL.name, "run")
        self.run.make("run")
        self.bench = Bench(self.run.journal)
        self.bench.recorder.state.started = time.time()  # an old run's pages come up to 30 s apart
        backend = installed.get(name)
        url = lab.env[backend.url_variable]
        self.bench.recorder.redirect({name: Destination(url=url, project=lab.env.get("MLFLOW_EXPERIMENT_NAME"))})
        if backend.key_variable:
            self.run.save_key(name, url, lab.env[backend.key_variable])
        self._now = 0.0
        routing = Routing(Accounts(lab.home), None)
        self.supervisor = Supervisor(self.run, Settings(), Slots(1), routing, clock=lambda: self._now)

    @property
    def progress(self):
        return Progress.load(self.run, self.bench.state, self.name)

    @property
    def view(self):
        return self.progress.view(self.bench.state)

    @property
    def exporter(self):
        return only([each for each in self.lab.exporters() if os.getpid() in (parent.pid for parent in each.parents())])

    def log(self, steps):
        for step in steps:
            self.rank.log(step, x=step)
        self.bench.send(self.rank)

    def end(self, kind="finished", **fields):
        self.bench.send(self.rank.end(kind, time.time(), **fields)).send(after=100).send(after=100)
        assert self.bench.state.settled

    def until(self, check):
        def step():
            self._now += 0.25
            self.supervisor.step(self.bench.state, keep_keys=True)
            return check()

        eventually(step)

    def finish(self):
        self.until(lambda: self.view.state == "delivered")
        assert (self.view.pending, self.view.error) == (0, None)

    def kill(self):
        """SIGKILL the exporter. The supervisor must end whatever its SDK has started."""
        self.exporter.kill()
        self.until(lambda: not self.supervisor.running)
        eventually(lambda: not self.lab.processes())

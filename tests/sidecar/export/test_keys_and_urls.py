"""A `sync` lands after the supervisor has chosen an exporter's key, and before the exporter reads its destination."""

import fcntl

from ranklog._contract.protocol import Destination
from ranklog_sidecar.export.routing import Routing
from ranklog_sidecar.export.slots import Slots
from ranklog_sidecar.export.supervisor import Supervisor
from ranklog_sidecar.settings import Settings
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import Accounts
from tests.support.lab import WANDB_KEY, eventually, is_alive, only
from tests.support.wire import Bench, Stream

FIRST_URL = "http://127.0.0.1:9"


def ended_run(lab, user):
    run = Store(lab.home.prepare()).place(user, "run")
    run.make("run")
    return run, Bench(run.journal).send(Stream(world_size=1).log(0, x=1).end())


def point(bench, url):
    bench.recorder.redirect({"wandb": Destination(url=url)})
    return bench.send(after=100).send(after=100).state


def test_an_exporter_does_not_take_its_key_to_a_url_that_came_after_it(lab, wandb, monkeypatch):
    monkeypatch.setenv("PYTHON_TEST_LAB", str(lab.path))
    run, bench = ended_run(lab, "_local")
    run.save_key("wandb", FIRST_URL, WANDB_KEY)
    run.backend("wandb").mkdir()
    supervisor = Supervisor(run, Settings(), Slots(1), Routing(Accounts(lab.home), None))
    with open(run.backend("wandb") / "lock", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # the exporter waits for this before it reads the journal
        supervisor.step(point(bench, FIRST_URL), keep_keys=True)
        exporter = only(eventually(lambda: lab.exporters()))
        point(bench, wandb.url)
    eventually(lambda: not is_alive(exporter))  # with no further tick, only the exporter itself can notice
    supervisor.stop()
    assert wandb.calls == []

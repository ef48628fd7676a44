"""A token from torchrun's store adds to its own run and nothing more, and ends a while after that run."""

import contextlib

import pytest

from ranklog._base.errors import RefusedError
from ranklog._contract.protocol import Destination, Ending, Grant, OpenPort, Remove, ReportExit, RunSpec, Sync
from ranklog._contract.queries import ShowRun
from ranklog._contract.views import RunDetail
from ranklog._link import transports
from ranklog._link.link import Link
from ranklog_sidecar.serve.access.confining import HARMLESS_FIELDS
from ranklog_sidecar.store import LOCAL, Store
from tests.support.lab import WANDB_KEY, eventually, only
from tests.support.wire import Stream, send_all

HASTY_DAEMON = """
    from ranklog_sidecar import cli
    from ranklog_sidecar.serve.access import grants
    grants._KEPT_AFTER_END = 0.001
    cli.main()
"""


def test_a_job_token_lasts_while_its_run_is_live_and_then_expires_for_good(lab):
    lab.python(HASTY_DAEMON, "serve")
    local = {"RANKLOG_ADDRESS": lab.daemon().addresses[0], "RANKLOG_TOKEN": None}
    streams = {id: Stream(0, 1, run=id).log(0, x=1) for id in ("long", "short")}
    send_all(local, *streams.values())
    grants = {id: Link(lab.home, lab.home.address).ask(OpenPort(id, "127.0.0.1"), Grant) for id in streams}

    def answer(id):
        address, token = f"tcp://127.0.0.1:{grants[id].port}", grants[id].token
        with contextlib.closing(transports.connect(address, token, 60)) as transport:
            try:
                return transports.ask(transport, ShowRun(id), RunDetail).state
            except RefusedError as error:
                return error.code

    assert answer("short") == "running"
    send_all(local, streams["short"].end())
    eventually(lambda: answer("short") == "unauthorized")
    assert answer("long") == "running"

    send_all(local, Stream(0, 1, run="short", started=99.0).log(1, x=2))
    lab.cli("stop")
    lab.serve()
    assert (lab.show("short")["state"], answer("short"), answer("long")) == ("running", "unauthorized", "running")


class Job:
    """A daemon, and the two ways into one run: its owner's socket, and the job's token."""

    def __init__(self, lab):
        lab.serve()
        grant = Link(lab.home, lab.home.address).ask(OpenPort("run", "127.0.0.1"), Grant)
        self.owner = Link(lab.home, lab.home.address)
        self.token = Link(lab.home, f"tcp://127.0.0.1:{grant.port}", grant.token)
        self.run = Store(lab.home).place(LOCAL.name, "run")

    def send(self, link, stream, **keys):
        batch = stream.batch()
        batch.keys = keys
        with contextlib.closing(link.connect(60)) as transport:
            ack = transports.send(transport, batch)
        assert ack.position == len(stream.data)
        stream.position = ack.position
        return ack


@pytest.fixture
def job(lab):
    return Job(lab)


def test_every_field_of_a_spec_is_either_harmless_or_the_owners():
    owners = {"destinations", "keyless", "off", "offline", "publish", "sweep", "account", "options"}
    assert set(RunSpec.__struct_fields__) - owners == set(HARMLESS_FIELDS)


@pytest.mark.parametrize("is_first", [True, False], ids=["before the owner", "as a later attempt"])
def test_a_token_cannot_say_where_its_run_goes(lab, job, is_first):
    chosen, foreign = lab.path / "chosen", lab.path / "foreign"
    own = Stream(0, 1, spec={"destinations": {"tensorboard": Destination(url=str(chosen))}}).log(0, x=1).end()
    theirs = {"tensorboard": Destination(url=str(foreign)), "wandb": Destination(url="http://127.0.0.1:9")}
    wishes = {"destinations": theirs, "project": "public", "publish": True, "off": ("tensorboard",), "offline": True}
    forged = Stream(0, 1, started=99.0, spec=wishes).log(1, x=2).end(time=100.0)
    if not is_first:
        job.send(job.owner, own)
    notices = job.send(job.token, forged, wandb="their key").notices
    job.send(job.owner, own)
    job.token.ask(ReportExit("run", Ending("failed", 101.0), theirs, {"wandb": "their key"}), bool)
    for request in (Sync("run", theirs), Remove("run")):
        with pytest.raises(RefusedError, match="for one run of one job"):
            job.token.ask(request, bool)
    lab.wait("run")

    spec = job.run.state().spec
    assert (spec.backends, spec.project, spec.publish) == (own.hello.run.backends, "project", False)
    assert (chosen.exists(), foreign.exists(), lab.files_holding("their key")) == (True, False, [])
    assert lab.series("run", "x") == [(0, 1), (1, 2)]
    assert "no rank on the daemon's node" in notices["wandb unheeded"]


def test_a_job_is_delivered_when_remote_ranks_come_first_and_when_rank_0_moves(lab, wandb, job):
    spec = {"destinations": {"wandb": Destination(url=wandb.url)}}
    remote, local = Stream(1, 2, spec=spec, host="far").log(0, x=3.0), Stream(0, 2, spec=spec).log(0, x=1.0)
    assert job.send(job.token, remote, wandb=WANDB_KEY).notices == {}
    job.send(job.owner, local, wandb=WANDB_KEY)
    job.send(job.token, remote.end("failed"))
    job.send(job.owner, local.end("failed"))
    lab.wait("run")
    eventually(lambda: not job.run.holds_keys())

    # After the restart, the only rank that calls the tracker is on the other node.
    moved = Stream(0, 1, spec=spec, host="far", started=99.0).log(1, x=5.0)
    job.send(job.token, moved, wandb="0ther" * 8)
    assert not job.run.holds_keys()
    job.send(job.token, moved.end(time=100.0), wandb=WANDB_KEY)
    lab.wait("run")
    assert [row["x"] for row in only(wandb.runs).history if "x" in row] == [2.0, 5.0]

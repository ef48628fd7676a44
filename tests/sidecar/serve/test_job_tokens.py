"""A token from torchrun's store ends a while after its run, though the daemon goes on."""

import contextlib

from ranklog._base.errors import RefusedError
from ranklog._contract.protocol import Grant, OpenPort
from ranklog._contract.queries import ShowRun
from ranklog._contract.views import RunDetail
from ranklog._link import transports
from ranklog._link.link import Link
from tests.support.lab import eventually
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

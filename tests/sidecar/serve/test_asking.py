"""A client may ask W&B through the daemon, but gains no key and no address by it."""

import json

import graphql
import msgspec
import pytest

from ranklog._backends.wandb_questions import AboutRun, Known, Query
from ranklog._base.errors import RefusedError
from ranklog._contract.protocol import AskBackend, BackendAnswer, Destination
from ranklog._link.link import Link
from ranklog_sidecar.backends.wandb import queries
from ranklog_sidecar.store.accounts import Accounts, VendorKey
from tests.standins import wandb_server
from tests.support.lab import WANDB_KEY, eventually

VIEWER = Query("query Viewer { viewer { entity } }", "")


def test_an_account_asks_only_allowed_servers_and_freely_only_with_its_own_key(lab, wandb):
    env = lab.listen("http", RANKLOG_ALLOWED_VENDOR_URLS=wandb.url)
    link = Link(lab.home, env["RANKLOG_ADDRESS"], env["RANKLOG_TOKEN"])

    def ask(question, url=wandb.url, key=None):
        to, encoded = Destination(url=url), msgspec.msgpack.encode(question)
        request = AskBackend(run="r", backend="wandb", destination=to, question=encoded, key=key, shared_for=600)
        return eventually(lambda: link.ask(request, BackendAnswer | None))

    with pytest.raises(RefusedError, match="there is no API key"):  # the daemon has one in its environment
        ask(AboutRun(False))
    with wandb_server.StandIn() as other, pytest.raises(RefusedError, match="may not send to"):
        ask(VIEWER, other.url, WANDB_KEY)
    assert wandb.calls == other.calls == []

    Accounts(lab.home).set_key("ana", "wandb", VendorKey(WANDB_KEY, wandb.url))
    assert msgspec.msgpack.decode(ask(AboutRun(False)).data, type=Known).entity == "lab"
    assert "needs the job's own WANDB_API_KEY" in ask(VIEWER).error
    answers = [json.loads(ask(VIEWER, key=WANDB_KEY).data)["viewer"]["entity"] for _ in range(3)]
    assert (answers, wandb.calls) == (["lab"] * 3, ["Viewer"] * 2)


def test_a_query_loses_what_an_older_server_lacks():
    text = """
        query Q($id: ID, $new: Int) { run(id: $id, more: $new) { name tags { late } ...Late new } }
        fragment Late on Run { late }
    """
    omitted = {"omit_variables": ["new"], "omit_fragments": ["Late"], "omit_fields": ["late"]}
    fitted = queries.fitted(Query(text, "", **omitted, rename_fields={"new": "old"}))
    assert fitted == graphql.print_ast(graphql.parse("query Q($id: ID) { run(id: $id) { name old } }"))

"""The committer's step: which batches it takes, and what it answers."""

import contextlib
import shutil

import pytest
from msgspec import structs

from ranklog._base.errors import RanklogError
from ranklog._contract.protocol import Ack, Destination
from ranklog_sidecar.ingest.committer import Conditions
from ranklog_sidecar.store.accounts import VendorKey
from tests.support.steps import Daemon
from tests.support.wire import Stream


@pytest.fixture
def daemon(tmp_path):
    with contextlib.closing(Daemon(tmp_path, "ana")) as daemon:
        yield daemon


def without_hello(stream):
    return structs.replace(stream.batch(), hello=None)


def with_key(stream, key):
    spec = structs.replace(stream.hello.run, destinations={"wandb": Destination()})
    return structs.replace(stream.batch(), hello=structs.replace(stream.hello, run=spec), keys={"wandb": key})


def test_a_batch_with_no_hello_is_asked_for_one_and_makes_no_run(daemon):
    rank = Stream(0, 1).log(0, x=1.0)
    assert (daemon.step(without_hello(rank)), daemon.run.path.exists()) == ([Ack(None)], False)
    assert (daemon.step(rank.batch())[0].position, daemon.steps()) == (len(rank.data), [0])


def test_each_batch_of_one_commit_gets_its_own_reply(daemon):
    early, rank, late = Stream(1), Stream(0).log(0, x=1.0), Stream(2)
    replies = daemon.step(without_hello(early), rank.batch(), without_hello(late))
    assert [reply.position for reply in replies] == [None, len(rank.data), None]


@pytest.mark.parametrize("other", [{"writer": "f" * 16}, {"run": "other"}], ids=["writer", "run"])
def test_a_batch_that_differs_from_its_hello_is_refused_alone(daemon, other):
    bad, good = Stream(1), Stream(0)
    refusal, ack = daemon.step(structs.replace(bad.batch(), **other), good.batch())
    assert (refusal.code, ack.position, list(daemon.committer.recorder.writers)) == (
        "malformed",
        0,
        [good.hello.writer],
    )


def test_a_key_is_replaced_only_by_a_new_rank(daemon):
    def key_after(stream, key):
        daemon.step(with_key(stream, key))
        return daemon.run.key("wandb", None)

    assert key_after(rank := Stream(0), "first") == "first"
    assert key_after(rank, "repeated") == "first"
    assert key_after(Stream(role="helper"), "helper") == "first"
    assert key_after(Stream(role="guest"), "guest") == "first"
    assert key_after(Stream(0, started=2.0), "resumed") == "resumed"


def test_a_new_run_gets_the_backends_of_its_account(daemon):
    daemon.accounts.add("ana")
    daemon.accounts.set_key("ana", "wandb", VendorKey("key"))
    rank = Stream()
    rank.hello = structs.replace(rank.hello, run=structs.replace(rank.hello.run, keyless={"wandb": Destination()}))
    daemon.step(rank.batch())
    assert daemon.run.state().spec.backends == {"wandb": Destination()}


def test_only_rank_0_is_told_of_an_alert(daemon):
    replies = daemon.step(*(Stream(rank, 2).log(0, x=float("nan")).batch() for rank in range(2)))
    assert [list(reply.notices.values()) for reply in replies] == [
        ["non_finite: 'x' is NaN on ranks 0-1 at step 0"],
        [],
    ]


def test_a_batch_for_a_removed_run_is_not_acknowledged_and_its_hello_starts_the_run_anew(daemon):
    daemon.step((rank := Stream(0, 1)).batch())
    shutil.rmtree(daemon.run.path)
    assert daemon.step(without_hello(rank.log(0, x=1.0))) == [Ack(None)]
    assert (daemon.step(rank.batch())[0].position, daemon.steps()) == (len(rank.data), [0])


def test_a_commit_to_a_journal_that_was_replaced_meanwhile_is_not_acknowledged(daemon):
    daemon.step((rank := Stream(0, 1)).batch())
    assert not daemon.committer.was_removed
    shutil.copytree(daemon.run.path.rename(daemon.run.path.with_name(".trash")), daemon.run.path)
    with pytest.raises(RanklogError, match="deleted just now"):
        daemon.step(rank.log(0, x=1.0).batch())


def test_an_idle_rank_rests_longer_the_more_runs_are_open(daemon):
    rank, intervals = Stream(0, 1).log(0, x=1.0), []
    for runs, now in ((500, 100.0), (1, 200.0), (80, 200.0), (500, 200.0)):
        daemon.committer.conditions = Conditions(runs)
        (ack,) = daemon.committer.step([rank.batch()], now)
        intervals.append(ack.interval)
    assert intervals == [0.25, 0.25, 2.0, 5.0]

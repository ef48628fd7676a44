"""Who decides a run's backends and labels, in whatever order the hellos come."""

import itertools

import pytest
from msgspec import structs

from ranklog._contract.protocol import Destination, Edit, SlurmJob
from ranklog._contract.records import Labels
from tests.support.wire import Bench, Stream

ONLINE, OFFLINE = Destination(owner="team"), Destination(offline=True, owner="other")
CHOSEN = {"name": "first", "named": True, "tags": ("a", "b"), "notes": "from init"}


def rank(number, started=1.0, *, quiet=False, spec=None, **hello):
    stream = Stream(number, 3, started=started, spec=spec, **hello)
    stream.status = structs.replace(stream.status, quiet=quiet)
    return stream


def to(destination, **more):
    return {"destinations": {"wandb": destination}, **more}


def labels(bench):
    spec = bench.state.spec
    return spec.name, spec.tags, spec.notes


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(("lowest", "higher"), [(ONLINE, OFFLINE), (OFFLINE, ONLINE)])
def test_the_lowest_rank_that_calls_the_tracker_decides(bench, order, lowest, higher):
    ranks = [rank(0, 3.0, quiet=True, spec=to(higher)), rank(1, 2.0, spec=to(lowest)), rank(2, spec=to(higher))]
    for number in order:
        bench.send(ranks[number])
    assert bench.state.spec.backends == {"wandb": lowest}


def test_a_watched_rank_decides_once_it_calls_the_tracker_itself(bench):
    first = rank(0, quiet=True, spec=to(OFFLINE))
    bench.send(rank(1, spec=to(OFFLINE)), first)
    assert bench.recorder.awaits_lower_rank
    first.hello = structs.replace(first.hello, run=structs.replace(first.hello.run, destinations={"wandb": ONLINE}))
    first.status = structs.replace(first.status, quiet=False)
    assert bench.send(first).state.spec.backends == {"wandb": ONLINE}
    assert not bench.recorder.awaits_lower_rank


def test_a_lower_rank_that_never_calls_the_tracker_is_not_waited_for_long(bench):
    ranks = rank(0, quiet=True), rank(1, spec=to(ONLINE))
    assert bench.send(*ranks).send(*ranks, after=29).recorder.awaits_lower_rank
    assert not bench.send(*ranks, after=2).recorder.awaits_lower_rank


def test_a_higher_rank_adds_no_backend_that_the_lowest_has_switched_off(bench):
    higher = rank(1, spec={"destinations": {"wandb": ONLINE, "comet": ONLINE}})
    assert bench.send(higher).send(rank(0, spec={"off": ("wandb",)})).state.spec.backends == {"comet": ONLINE}


def test_a_rank_that_came_with_the_jobs_token_has_no_say_in_where_the_run_goes(bench):
    bench.send(rank(0, spec=to(OFFLINE, project="theirs", publish=True, group="g"), by_token=True))
    spec = bench.send(rank(1, quiet=True, spec=to(ONLINE, project="ours"))).state.spec
    assert (spec.backends, spec.project, spec.publish, spec.group) == ({"wandb": ONLINE}, "ours", False, "g")
    assert bench.send(rank(0, 99.0, spec={"offline": True}, by_token=True)).state.spec.backends == {"wandb": ONLINE}


def test_a_sync_outlasts_a_late_hello_but_not_the_next_attempt(bench):
    bench.send(rank(1, spec=to(OFFLINE))).recorder.redirect({"wandb": ONLINE})
    assert bench.send(rank(0, 2.0, spec=to(OFFLINE))).state.spec.backends == {"wandb": ONLINE}
    assert bench.send(rank(0, 99.0, spec=to(OFFLINE))).state.spec.backends == {"wandb": OFFLINE}


@pytest.mark.parametrize("by", ["script", "person"])
def test_neither_a_late_rank_nor_a_restart_undoes_new_labels(bench, by):
    first = rank(0, spec=CHOSEN)
    bench.send(first)
    if by == "script":
        first.add(Labels, "renamed", ("b", "c"), "by hand")
    else:
        bench.recorder.edit(Edit("run", "renamed", ("b", "c"), "by hand"), bench.now)
    bench.send(first).send(rank(1, 2000.0, spec=CHOSEN))
    assert labels(bench) == ("renamed", ("b", "c"), "by hand")
    bench.restart()
    assert labels(bench.send(rank(0, 3000.0, spec=CHOSEN))) == ("renamed", ("b", "c"), "by hand")


def test_a_script_that_sets_its_labels_again_after_a_requeue_leaves_a_persons_alone(bench):
    bench.send(rank(0, spec=CHOSEN).add(Labels, "scripted", ("s",), "scripted"))
    bench.recorder.edit(Edit("run", "renamed", ("p",), "by hand"), bench.now)
    again = rank(0, 2000.0, spec=CHOSEN | {"name": "first-at-noon"}, slurm=SlurmJob(7, 1))
    assert labels(bench.send(again.add(Labels, "scripted", ("s",), "scripted"))) == ("renamed", ("p",), "by hand")


def test_a_resume_that_chooses_other_labels_gets_them(bench):
    bench.send(rank(0, spec=CHOSEN)).recorder.edit(Edit("run", "renamed", ("b",), "by hand"), bench.now)
    again = rank(0, 2000.0, spec={"name": "second", "named": True, "tags": ("a", "z"), "notes": "new"})
    assert labels(bench.send(again)) == ("second", ("b", "z"), "new")


def test_an_edit_stands_though_the_jobs_clock_is_ahead(bench):
    bench.send(rank(0, 9000.0, spec=CHOSEN)).recorder.edit(Edit("run", "renamed"), bench.now)
    assert labels(bench.send(rank(1, 9000.0, spec=CHOSEN)))[0] == "renamed"


def test_of_ranks_that_each_rename_the_run_the_lowest_wins(bench):
    bench.send(rank(0).add(Labels, "zero"), rank(1, 2.0).add(Labels, "one"))
    assert labels(bench)[0] == "zero"


def test_a_journal_that_holds_only_the_outcome_of_its_edits_keeps_them(tmp_path):
    bench = Bench(tmp_path / "journal.db").send(rank(0, spec=CHOSEN | to(OFFLINE)))
    state = bench.state
    state.spec = structs.replace(state.spec, name="renamed", tags=("c",), destinations={"wandb": ONLINE})
    with bench.journal.transaction():
        bench.journal.save_state(state)
    bench.restart()
    bench.send(rank(1, 2.0, spec=CHOSEN | to(OFFLINE)))
    assert (labels(bench), bench.state.spec.backends) == (("renamed", ("c",), "from init"), {"wandb": ONLINE})
    bench.journal.close()


def test_the_hellos_inside_a_snapshot_never_choose_where_it_goes(bench):
    bench.send(rank(1, spec={"destinations": {"tensorboard": Destination(url="/theirs")}, "publish": True}))
    state = bench.state
    state.spec, state.snapshot = structs.replace(state.spec, destinations={}, publish=False), True
    with bench.journal.transaction():
        bench.journal.save_state(state)
    bench.restart()
    spec = bench.send(Stream(role="guest", started=5.0), rank(0, 2.0)).state.spec
    assert (spec.backends, spec.publish) == ({}, False)

"""Which run a vendor gets, under which names, and how `sync` sends it elsewhere."""

import hashlib
import json

import pytest
from msgspec import structs

from ranklog._backends import installed
from ranklog._backends.wandb import fit
from ranklog._base.errors import RanklogError
from ranklog._contract.protocol import Destination, RunSpec
from ranklog_sidecar.export.routing import Routing
from ranklog_sidecar.export.slots import Slots
from ranklog_sidecar.export.supervisor import Supervisor
from ranklog_sidecar.settings import Settings
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import Accounts
from ranklog_sidecar.store.journal import RunState
from tests.standins.comet_server import Experiment
from tests.support.lab import NO_EXIT_WAIT, PATIENCE, eventually, only
from tests.support.wire import Stream

BASELINE = "ranklog.init('mnist', id='baseline').log({'x': int(sys.argv[1])}, step=int(sys.argv[1]))"
BENS_KEY = "bensbensbensbensbensbens1"


def former_key(id):
    return hashlib.sha256(json.dumps(["_local", "mnist", id]).encode()).hexdigest()[:32]


def log_from(lab, machine, value, **env):
    env |= {"RANKLOG_HOME": lab.path / machine, "RANKLOG_EXIT_WAIT": PATIENCE}
    lab.python(f"{BASELINE}\nranklog.finish(wait=True)", value, **env).wait()


def steps(comet):
    return sorted((e.user, e.workspace, [step for step, _ in e.series("x")]) for e in comet.experiments.values())


def test_two_people_with_one_project_and_id_get_two_experiments(lab, comet):
    comet.users[BENS_KEY] = "ben"
    log_from(lab, "a", 0)
    log_from(lab, "b", 1, COMET_API_KEY=BENS_KEY)
    assert steps(comet) == [("ben", "ben", [1]), ("tester", "tester", [0])]


def test_a_comet_key_follows_the_person_and_the_workspace_and_a_run_that_has_begun_keeps_its_own(lab, comet):
    comet.users |= {BENS_KEY: "ben", "a-newer-key": "tester"}
    comet.experiments[former_key("old")] = Experiment(workspace="team")
    source = """
        from ranklog._contract.protocol import Destination, RunSpec
        from ranklog_sidecar.backends import Target
        from ranklog_sidecar.backends.comet.keys import experiment_key

        def key(id="r", workspace=None, key=os.environ["COMET_API_KEY"], user="_local", account=None, login=None,
                url=None, begun=False):
            spec, to = RunSpec(id, id, "mnist", account=account), Destination(bool(login), owner=workspace)
            return experiment_key(Target(spec, to, user, "uid", {"user": login}, None, None, 60, True, key, url, begun))

        report([key(**case) for case in json.loads(sys.argv[1])])
    """
    apart = [
        [{}, {"key": "a-newer-key"}, {"workspace": "Tester"}],
        [{"key": BENS_KEY}],
        [{"workspace": "team"}],
        [{"workspace": "team", "key": BENS_KEY}],
        [{"user": "ana", "account": "ana"}, {"account": "ana"}],  # on a lab's daemon, and its snapshot elsewhere
        [{"user": "cy", "account": "cy"}],
        [{"login": "ana"}],  # offline
        [{"login": "ben"}],
        [{"id": "old", "workspace": "team", "key": BENS_KEY}],
        [{"id": "old"}],
    ]
    kept = {
        former_key("old"): {"id": "old", "workspace": "team"},
        former_key("r"): {"begun": True},
        "a" * 32: {"url": f"{comet.url}team/mnist/{'a' * 32}", "begun": True, "key": BENS_KEY},
        "b" * 32: {"url": f"/runs/comet/{'b' * 32}.zip", "login": "ana"},
        "Z" * 40: {"id": "Z" * 40},
    }
    cases = [case for group in apart for case in group] + list(kept.values())
    keys = iter(only(lab.python(source, json.dumps(cases)).wait().reports))
    found = [only({next(keys) for _ in group}) for group in apart]
    assert (len(set(found) - set(kept)), list(keys)) == (len(apart), list(kept))


def test_only_the_daemon_says_which_account_a_run_belongs_to(lab):
    hello = Stream().hello
    hello = structs.replace(hello, run=structs.replace(hello.run, account="ben"))
    routing = Routing(Accounts(lab.home), None)
    assert [routing.complete(user, hello, ()).run.account for user in ("ana", "_local")] == ["ana", None]


def test_names_that_wandb_finds_too_long_are_cut_and_the_job_is_told(lab, wandb):
    source = "ranklog.init(id='r', group='g' * 200, job_type='j' * 65).log({'x': 1})\nwait_for('end')"
    job = lab.python(source)
    eventually(lambda: "group of 128 characters" in job.stderr and "job type of 64 characters" in job.stderr)
    eventually(lambda: lab.backend("r", "wandb")["sent"])
    fields, shown = wandb.runs["r"].fields, lab.show("r")
    assert (fields["groupName"][:120], fields["jobType"][:56]) == ("g" * 119 + "~", "j" * 55 + "~")
    assert (wandb.runs["r"].series("x"), shown["group"]) == ([(0, 1)], "g" * 200)
    assert f"so it gets {fields['jobType']!r}" in lab.read("show", "r")


def test_fitting_leaves_good_names_alone_and_keeps_long_ones_apart():
    spec = RunSpec("r", "name", "p", tags=("t" * 64,), group="g" * 128, job_type="j" * 64)
    assert (fit(spec), installed.get("wandb").changes(spec)) == (spec, [])
    long = RunSpec("r", "name", "p", tags=("t" * 64 + "1", "t" * 64 + "2"))
    assert (len(set(fit(long).tags)), installed.get("comet").changes(long)) == (2, [])


@pytest.mark.parametrize(("id", "project"), [("a:b", "p"), (" a", "p"), ("a", "p/q"), ("a", "p" * 129)])
def test_a_name_that_cannot_be_fitted_is_explained_to_a_labs_user(lab, id, project):
    run = Store(lab.home.prepare()).place("ana", id)
    run.make(id)
    state = RunState("uid", RunSpec(id, "name", project, destinations={"wandb": Destination()}), 1.0)
    supervisor = Supervisor(run, Settings(), Slots(1), Routing(Accounts(lab.home), None))
    assert not supervisor.step(state, keep_keys=True)
    assert "have the admin run `ranklog sync " in only(supervisor.notices())


def test_a_local_run_with_names_that_wandb_refuses_is_sent_under_others(lab, wandb):
    lab.python("ranklog.init('a/b', id='lr:0.1', tags=['t' * 70], backends=[]).log({'x': 1})").wait()
    refused = lab.cli("sync", "lr:0.1", "--to", "wandb", code=1).stderr
    assert ("`ranklog sync lr:0.1 --to wandb --id NEW`" in refused, "keeps trying" in refused) == (True, False)
    assert wandb.calls == []
    options = ["--id", "lr", "--project", "ab", "--entity", "team"]
    assert "tag of 64 characters" in lab.cli("sync", "lr:0.1", *options).stderr
    fields = wandb.runs["lr"].fields
    assert (fields["project"], fields["entity"], len(only(fields["tags"]))) == ("ab", "team", 64)
    assert wandb.runs["lr"].series("x") == [(0, 1)]


def test_a_users_run_that_was_deleted_on_wandb_says_so_and_goes_on_under_a_new_id(lab, wandb):
    wandb.deleted.add("baseline")
    ana = lab.listen("tcp") | {"WANDB_API_KEY": "a" * 40}
    lab.python(BASELINE, 0, **ana).wait()
    refused = lab.cli("wait", "--timeout", PATIENCE, code=1).stderr
    assert ("was deleted on W&B" in refused, "sync ana/baseline --to wandb --id NEW`" in refused) == (True, True)
    assert lab.backend("baseline", "wandb")["state"] == "waiting"
    lab.read("sync", "ana/baseline", "--to", "wandb", "--id", "again", "--project", "digits")
    log_from(lab, "node", 1, **ana)
    run = wandb.runs["again"]
    assert (run.series("x"), run.fields["project"], run.api_keys) == ([(0, 0), (1, 1)], "digits", {"a" * 40})


def test_a_run_that_is_restored_on_wandb_is_delivered_by_a_plain_sync(lab, wandb):
    wandb.deleted.add("baseline")
    lab.python(BASELINE, 0).wait()
    eventually(lambda: lab.backend("baseline", "wandb").get("stuck"))
    wandb.deleted.clear()
    lab.read("sync")
    assert wandb.runs["baseline"].series("x") == [(0, 0)]


def test_a_move_is_for_one_run_and_one_backend(lab):
    lab.env |= NO_EXIT_WAIT
    lab.python(BASELINE, 0, RANKLOG_BACKENDS="wandb,comet").wait()
    for words, arguments in {
        "name the run": ["--id", "new"],
        "name it with --to": ["baseline", "--id", "new"],
        "1 to 128 characters": ["baseline", "--id", ""],
    }.items():
        with pytest.raises(RanklogError, match=words):
            lab.read("sync", *arguments)


def test_a_snapshot_stays_where_sync_has_moved_it(lab, comet):
    comet.closed_workspaces.add("typo")
    cluster = {"RANKLOG_HOME": lab.path / "cluster", "COMET_WORKSPACE": "typo"}
    job = lab.python(f"{BASELINE}\nwait_for('end')", 0, **cluster)
    eventually(lambda: "Comet has no such workspace: typo" in job.stderr and "--entity NEW" in job.stderr)
    eventually(lambda: lab.show("baseline", **cluster)["backends"]["comet"]["pending"])
    lab.read("snapshot", "baseline", file := lab.work / "run.ranklog", **cluster)
    lab.cli("sync", file, "--entity", "team")
    lab.read("sync", file, COMET_WORKSPACE="typo")
    assert steps(comet) == [("tester", "team", [0])]

"""Which key goes to which URL. Routing only decides, so nothing here is ever connected to."""

import base64
import json

import pytest
from msgspec import structs

from ranklog._base.home import Home
from ranklog._contract.protocol import Destination, RunSpec
from ranklog_sidecar.export.routing import Routing
from ranklog_sidecar.model.spec import resumed
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import LOCAL, Accounts, VendorKey
from tests.support.wire import Stream

LAB, OTHER = "https://lab.invalid", "https://other.invalid"
CLOUDS = {"wandb": "https://api.wandb.ai", "comet": "https://www.comet.com"}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path).prepare()


@pytest.fixture
def accounts(home):
    accounts = Accounts(home)
    accounts.add("ana")
    accounts.add("ben")
    return accounts


@pytest.fixture
def routing(accounts):
    return Routing(accounts, None, {})


@pytest.fixture
def run(home):
    run = Store(home).place("ana", "run")
    run.make("run")
    return run


def spec(**fields):
    return RunSpec("run", "name", "project", **fields)


def completed(routing, user="ana", job_keys=(), **fields):
    return routing.complete(user, structs.replace(Stream().hello, run=spec(**fields)), job_keys).run


def comet_key(server):
    return "key*" + base64.b64encode(json.dumps({"baseUrl": server}).encode()).decode().rstrip("=")


# Keys.


def test_a_jobs_key_is_only_for_its_backend_and_the_url_that_it_came_with(routing, run):
    run.save_key("wandb", LAB, "job")
    assert [routing.key(run, "wandb", url) for url in (LAB, OTHER, None)] == ["job", None, None]
    assert routing.key(run, "comet", LAB) is None


def test_an_accounts_key_is_only_for_its_url_and_its_own_runs(routing, accounts, home, run):
    accounts.set_key("ana", "wandb", VendorKey("account", LAB))
    keys = [routing.key(run, "wandb", url) for url in (LAB, f"{LAB}/", OTHER, None)]
    assert keys == ["account", "account", None, None]
    assert routing.key(Store(home).place("ben", "run"), "wandb", LAB) is None


def test_a_jobs_key_beats_its_accounts(routing, accounts, run):
    accounts.set_key("ana", "wandb", VendorKey("account", LAB))
    run.save_key("wandb", LAB, "job")
    assert routing.key(run, "wandb", LAB) == "job"


def test_a_job_that_brings_only_a_certificate_still_signs_in_as_its_account(routing, accounts, run):
    accounts.set_key("ana", "mlflow", VendorKey("account", LAB))
    run.save_key("mlflow", LAB, '{"server certificate": "PEM"}')
    assert routing.key(run, "mlflow", LAB) == '{"MLFLOW_TRACKING_TOKEN": "account", "server certificate": "PEM"}'


@pytest.mark.parametrize(("variables", "keys"), [({}, ["account", None]), ({"WANDB_BASE_URL": LAB}, [None, "account"])])
def test_an_accounts_key_with_no_url_is_for_the_daemons_own_server_or_else_the_cloud(accounts, run, variables, keys):
    accounts.set_key("ana", "wandb", VendorKey("account"))
    assert [Routing(accounts, None, variables).key(run, "wandb", url) for url in (None, LAB)] == keys


def test_a_key_is_stored_only_if_it_came_for_the_runs_own_url(routing, run):
    ours = spec(destinations={"wandb": Destination(url=LAB)})
    routing.keep_keys(run, ours, {"wandb": Destination(url=OTHER)}, {"wandb": "key"}, replace=True)
    routing.keep_keys(run, ours, {"comet": Destination(url=LAB)}, {"comet": "key", "wandb": "key"}, replace=True)
    assert not run.holds_keys()
    routing.keep_keys(run, ours, ours.backends, {"wandb": "key"}, replace=False)
    assert run.key("wandb", LAB) == "key"


@pytest.mark.parametrize(("replace", "kept"), [(False, "old"), (True, "new")])
def test_a_stored_key_is_replaced_only_when_asked(routing, run, replace, kept):
    ours = spec(destinations={"wandb": Destination(url=LAB)})
    run.save_key("wandb", LAB, "old")
    routing.keep_keys(run, ours, ours.backends, {"wandb": "new"}, replace=replace)
    assert run.key("wandb", LAB) == kept


# What an account adds to a job.


def test_a_job_that_left_the_choice_open_gets_the_backends_that_its_account_has_keys_for(routing, accounts):
    accounts.set_key("ana", "wandb", VendorKey("account", LAB))
    keyless = {"wandb": Destination(owner="team"), "comet": Destination()}
    assert completed(routing, keyless=keyless).backends == {"wandb": Destination(url=LAB, owner="team")}
    assert completed(routing, "ben", keyless=keyless).backends == {}
    assert completed(routing).backends == {}


@pytest.mark.parametrize(
    ("url", "job_keys", "chosen"), [(None, [], LAB), (f"{LAB}/", [], LAB), (None, ["wandb"], None), (OTHER, [], OTHER)]
)
def test_a_job_goes_to_its_accounts_server_unless_it_has_its_own_key_or_url(routing, accounts, url, job_keys, chosen):
    accounts.set_key("ana", "wandb", VendorKey("account", LAB))
    assert (
        completed(routing, "ana", job_keys, destinations={"wandb": Destination(url=url)}).backends["wandb"].url
        == chosen
    )


def test_the_daemon_and_not_the_job_names_the_account(routing):
    assert [completed(routing, user, account="ben").account for user in ("ana", LOCAL.name)] == ["ana", None]


# Allowed URLs.


@pytest.mark.parametrize("url", [LAB, f"{LAB}/api/", f"{LAB}:443", "https://LAB.invalid"])
def test_an_allowed_server_may_be_spelled_in_any_plain_way(accounts, run, url):
    assert Routing(accounts, [LAB], {}).objection(run, "wandb", url, "key") is None


@pytest.mark.parametrize(
    "url",
    [
        OTHER,
        "http://lab.invalid",
        "http://lab.invalid:443",
        f"{LAB}:8443",
        f"{LAB}.other.invalid",
        f"{LAB}@other.invalid",
        "https://other.invalid\\@lab.invalid",
        "https://ana@lab.invalid",
        f"{LAB}#.other.invalid",
        f"{LAB}?.other.invalid",
        "https://lab.\tinvalid",
        f"{LAB}:port",
        "https://[lab.invalid",
        "lab.invalid",
        "",
    ],
)
def test_any_other_url_is_refused_even_if_the_list_holds_an_odd_one_too(accounts, run, url):
    objection = Routing(accounts, [LAB, "lab.invalid"], {}).objection(run, "wandb", url, "key")
    assert objection.startswith(f"this daemon may not send to {url};")


def test_the_homes_owner_may_send_anywhere(accounts, home, run):
    routing = Routing(accounts, [], {})
    assert routing.objection(Store(home).place(LOCAL.name, "run"), "wandb", OTHER, "key") is None
    assert routing.objection(run, "wandb", OTHER, "key")


def test_with_no_list_a_backend_may_send_to_its_cloud_and_to_the_daemons_own_server(accounts, run):
    routing = Routing(accounts, None, {"WANDB_BASE_URL": LAB})
    urls = [None, LAB, OTHER, CLOUDS["wandb"], CLOUDS["comet"]]
    assert [url for url in urls if not routing.objection(run, "wandb", url, "key")] == [None, LAB, CLOUDS["wandb"]]
    assert [url for url in urls if not routing.objection(run, "comet", url, "key")] == [None, CLOUDS["comet"]]


@pytest.mark.parametrize(
    ("listed", "allowed"), [([], []), ([LAB], []), ([CLOUDS["wandb"]], ["wandb"]), ([CLOUDS["comet"]], ["comet"])]
)
def test_a_list_allows_only_the_clouds_that_it_names(accounts, run, listed, allowed):
    routing = Routing(accounts, listed, {"WANDB_BASE_URL": CLOUDS["wandb"]})
    assert [name for name in CLOUDS if not routing.objection(run, name, None, "key")] == allowed


@pytest.mark.parametrize("url", [None, LAB])
def test_the_server_that_a_comet_key_names_must_be_allowed_too(accounts, run, url):
    routing = Routing(accounts, [LAB], {})
    assert routing.objection(run, "comet", url, comet_key(LAB)) is None
    assert f"may not send to {OTHER}" in routing.objection(run, "comet", url, comet_key(OTHER))
    assert "the server that the key names" in routing.objection(run, "comet", url, "key*unreadable")


# Resuming.


def test_a_resume_keeps_the_owner_and_project_that_it_leaves_out():
    old = Destination(url=LAB, owner="team", project="old")
    assert resumed(old, Destination(url=LAB)) == old
    assert resumed(old, Destination(url=LAB, project="new")) == Destination(url=LAB, owner="team", project="new")
    assert resumed(old, Destination(url=LAB, owner="ana")) == Destination(url=LAB, owner="ana", project="old")


def test_a_resume_on_another_server_inherits_nothing():
    new = Destination(url=OTHER)
    assert resumed(Destination(url=LAB, owner="team", id="moved"), new) == resumed(None, new) == new


def test_a_resume_leaves_a_run_where_sync_has_moved_it_but_may_go_offline():
    moved = Destination(url=LAB, project="good", id="moved")
    assert resumed(moved, Destination(True, LAB, project="bad")) == structs.replace(moved, offline=True)

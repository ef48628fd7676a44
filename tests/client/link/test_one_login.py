"""One Unix login, and so one home, with several accounts and daemons."""

import pytest

from ranklog_sidecar.store.accounts import Accounts

LOG = """
    run = ranklog.init(sys.argv[1], name=sys.argv[1], id=os.environ.get("ID"))
    run.log({"x": float(sys.argv[2])}, step=0)
    assert run.flush(200)
    report([run.id, run.name, run.project])
"""


@pytest.fixture
def accounts(lab):
    ana = lab.listen("http") | {"RANKLOG_HOME": lab.path / "node"}
    return ana, ana | {"RANKLOG_TOKEN": Accounts(lab.home).add("ben")}


@pytest.mark.parametrize("naming", ["ID", "RANKLOG_RUN_ID"])
def test_one_id_serves_each_account_and_the_private_daemon(lab, accounts, naming):
    places = [*accounts, {"RANKLOG_HOME": lab.path / "node"}]
    for number, env in enumerate(places):
        job = lab.python(LOG, f"p{number}", number, **env, **{naming: "exp"}).wait()
        assert job.reports == [["exp", f"p{number}", f"p{number}"]]
    assert [lab.series("exp", "x", **env) for env in places] == [[(0, 0)], [(0, 1)], [(0, 2)]]
    if naming == "ID":
        assert "belongs to the project 'p0'" in lab.python(LOG, "p1", 0, **places[0], ID="exp").wait(1).stderr


def test_one_process_writes_one_id_under_two_accounts(lab, accounts):
    source = """
        runs = [ranklog.init(f"p{n}", id="exp", token=token) for n, token in enumerate(sys.argv[1:])]
        for number, run in enumerate(runs):
            run.log({"x": number}, step=0)
        report([[run.project, run.history("x")] for run in runs])
    """
    job = lab.python(source, *(env["RANKLOG_TOKEN"] for env in accounts), **accounts[0]).wait()
    assert job.reports == [[["p0", [[0, 0]]], ["p1", [[0, 1]]]]]


def test_a_spool_goes_to_the_account_that_wrote_it_whoever_reads_next(lab, accounts):
    ana, ben = accounts
    lab.kill_daemon()
    no_courier = "ranklog._link.link.ensure_courier = lambda home: None\n"
    lab.python(f"{no_courier}ranklog.init(id='exp').log(dict(x=1))\nos._exit(0)", **ana).wait()
    lab.serve("--http", ana["RANKLOG_ADDRESS"].partition("//")[2])
    assert lab.runs(**ben) == []
    assert lab.series("exp", "x", **ana) == [(0, 1)]

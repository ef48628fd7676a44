"""A backend from another package works with no change to ranklog."""

import sys

import psutil
import pytest

from ranklog_sidecar.store.accounts import Accounts
from tests.standins import tiny_server
from tests.standins.tiny_server import KEY
from tests.support.lab import PATIENCE, RANKLOG, eventually, under

LOG = "ranklog.init(id='r').log({'x': int(sys.argv[1])}, step=int(sys.argv[1]))"
KEYLESS = "class It(Tiny): key_variable = None"


def daemons_variables(lab):
    return [name for name in psutil.Process(lab.daemon().pid).environ() if name.startswith("TINY_")]


def error_of(lab, name, run="r"):
    return eventually(lambda: lab.backend(run, name)["error"])


def test_three_ranks_give_it_one_run_and_import_none_of_its_sending_code(lab, tiny):
    source = """
        run = ranklog.init("proj", name="three", config={"lr": 0.1}, backends=["tiny"])
        for step in range(50):
            run.log({"x": step + run.rank}, step=step)
        print("my key is", os.environ["TINY_API_KEY"], file=sys.stderr)
        run.finish()
        report([name for name in sys.modules if name.startswith(("ranklog_tiny", "requests", "ranklog_sidecar"))])
    """
    ranks = [rank.wait() for rank in lab.ranks(source, 3, RANKLOG_GRACE=60)]
    lab.wait()
    assert [rank.reports for rank in ranks] == [[["ranklog_tiny"]]] * 3
    run = tiny.runs["job"]
    assert (run.series("x"), run.keys) == ([(step, step + 1) for step in range(50)], {KEY})
    assert [run.fields[name] for name in ("project", "name", "config", "state")] == [
        "proj", "three", {"lr": 0.1}, "finished",
    ]  # fmt: skip
    assert f"tiny: delivered\n  {tiny.url}/runs/job" in lab.cli("show", "job").stdout
    assert daemons_variables(lab) == []
    eventually(lambda: not under(lab.home.runs, "*.key"))
    lab.cli("stop")
    assert {path.suffix for path in lab.files_holding(KEY)} == {".err"}  # only where the script printed it


def test_it_is_used_only_when_named_and_sync_can_name_it_later(lab, tiny):
    job = lab.python(f"{LOG}\nreport('ranklog_tiny' in sys.modules)", 1).wait()
    lab.wait()
    assert (job.reports, lab.show("r")["backends"], tiny.calls) == ([False], {}, [])
    assert "--to tiny" in lab.cli("sync", "r", code=1).stderr
    assert f"r -> tiny: {tiny.url}/runs/r" in lab.cli("sync", "r", "--to", "tiny").stderr
    assert tiny.runs["r"].series("x") == [(1, 1)]


@pytest.mark.parametrize("call", ["log({'page': ranklog.Html('hi')})", "log_file(__file__)"], ids=["media", "file"])
def test_what_it_does_not_take_is_counted_and_gc_keeps_the_only_copy(lab, tiny, call):
    lab.python(f"ranklog.init(id='r', backends=['tiny']).{call}").wait()
    lab.wait()
    assert (lab.show("r")["dropped"], lab.read("gc")) == ({"tiny_rejected": 1}, "")
    assert lab.cli("verify", "r").stdout.splitlines()[:1] == ["tiny: accounted for"]


def test_a_wrong_key_is_explained_and_never_quoted_though_the_server_quotes_it(lab, tiny):
    wrong = {"TINY_API_KEY": "wrongwrongwrongwrong", "RANKLOG_BACKENDS": "tiny"}
    job = lab.python(f"{LOG}\nwait_for('end')", 1, **wrong)
    eventually(lambda: "Tiny answered 401" in job.stderr)
    assert "Tiny answered 401" in lab.cli("show", "r").stdout
    assert "FAIL tiny      Tiny answered 401" in lab.cli("doctor", code=1, **wrong).stdout
    assert {path.name for path in lab.files_holding(wrong["TINY_API_KEY"])} == {"tiny.key"} | {
        path.name for path in lab.home.secrets.iterdir()
    }
    lab.touch("end")
    lab.cli("sync")
    lab.wait()
    assert tiny.runs["r"].series("x") == [(1, 1)]


def test_doctor_lists_it_with_its_sdk_and_tries_its_key(lab, tiny, install):
    install("free", KEYLESS)
    install("other", "class It(Tiny): key_variable = 'OTHER_KEY'")
    report = lab.cli("doctor").stdout
    for words in (", requests 2.", f"tiny      the key is accepted by {tiny.url}", "needs no key", "set OTHER_KEY"):
        assert words in report


def test_ranklog_run_keeps_its_key_from_the_daemon_and_brings_it_again_for_a_late_failure(lab, tiny):
    train = [sys.executable, lab.script("ranklog.init(id='r', backends=['tiny']).log({'x': 1})")]
    then_fail = '"$@"; until [ -e end ]; do sleep 0.05; done; exit 3'
    job = lab.start(*RANKLOG, "run", "sh", "-c", then_fail, "sh", *train, RANKLOG_EXIT_WAIT=PATIENCE)
    eventually(lambda: lab.backend("r", "tiny")["state"] == "delivered" and not under(lab.home.runs, "*.key"))
    inherited = daemons_variables(lab)
    lab.touch("end")
    job.wait(3)
    assert (inherited, tiny.runs["r"].fields["state"]) == ([], "failed")


def test_an_offline_run_uploads_nothing_until_sync(lab, tiny):
    lab.python(LOG, 1, RANKLOG_BACKENDS="tiny", RANKLOG_MODE="offline").wait()
    assert "`ranklog sync RUN --to tiny`" in error_of(lab, "tiny")
    assert "nothing is uploaded" in lab.cli("sync", "r", "--to", "tiny", code=1, RANKLOG_MODE="offline").stderr
    lab.cli("sync", code=1)
    assert tiny.calls == []
    lab.cli("sync", "r", "--to", "tiny")
    assert tiny.runs["r"].series("x") == [(1, 1)]


@pytest.mark.parametrize("resume", ["names it", "names none", "lacks it"])
def test_one_with_no_key_works_and_an_offline_resume_takes_it_offline(lab, tiny, install, without, resume):
    install("free", KEYLESS)
    tiny.keys = {None}
    lab.serve()
    assert "API key" not in lab.python(LOG, 1, RANKLOG_BACKENDS="free").wait().stderr
    lab.wait()
    calls = list(tiny.calls)
    env = {"names it": {"RANKLOG_BACKENDS": "free"}, "names none": {}, "lacks it": without}[resume]
    lab.python(LOG, 2, RANKLOG_MODE="offline", **env).wait()
    assert "`ranklog sync RUN --to free`" in error_of(lab, "free")
    assert tiny.calls == calls
    lab.cli("sync", "r", "--to", "free")
    assert tiny.runs["r"].series("x") == [(1, 1), (2, 2)]


def test_a_labs_daemon_uses_a_stored_key_and_sends_only_to_its_allowed_urls(lab, tiny, install):
    tiny.keys.add(None)
    with tiny_server.StandIn() as other:
        install("free", KEYLESS)
        install("cloud", f"{KEYLESS}; cloud_urls = ({other.url!r},)")
        ana = lab.listen("tcp", RANKLOG_ALLOWED_VENDOR_URLS=tiny.url)
        script = lab.script("ranklog.init(id=sys.argv[1], backends=sys.argv[2:]).log({'x': 1})")
        jobs = [
            lab.python(script, "elsewhere", "tiny", "free", TINY_URL=other.url, **ana),
            lab.python(script, "default", "cloud", TINY_URL=None, **ana),
            lab.python(script, "keyless", "free", **ana),
            lab.python(script, "stored", "tiny", TINY_API_KEY=None, **ana),
        ]
        for job in jobs:
            job.wait()
        for name in ("tiny", "free"):
            assert f"may not send to {other.url}" in error_of(lab, name, "elsewhere")
        assert "may not send to the vendor's cloud" in error_of(lab, "cloud", "default")
        assert "no API key; set TINY_API_KEY" in error_of(lab, "tiny", "stored")

        (key_file := lab.work / "key").write_text(KEY)
        lab.start("sh", "-c", f'"$@" < {key_file}', "sh", *RANKLOG, "user", "set-key", "ana", "tiny").wait()
        assert list(Accounts(lab.home).all()["ana"].keys) == ["tiny"]
        eventually(lambda: lab.backend("stored", "tiny")["state"] == "delivered")
        eventually(lambda: lab.backend("keyless", "free")["state"] == "delivered")
        assert ({id: run.keys for id, run in tiny.runs.items()}, other.calls) == (
            {"keyless": {None}, "stored": {KEY}},
            [],
        )

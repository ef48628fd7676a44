"""A backend that is unknown, missing or broken is a clear message, and never damage.

The `tiny` fixture installs the plug-in for the lab's processes. This process lacks it, and so do those given `without`.
"""

import contextlib
import json

import pytest
from msgspec import structs

from ranklog._base.errors import RanklogError, RefusedError
from ranklog._contract.protocol import Destination, Sync
from ranklog._link import transports
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import LOCAL, Accounts, VendorKey
from tests.standins.tiny_server import KEY
from tests.support.lab import NO_EXIT_WAIT, PATIENCE, eventually, only
from tests.support.wire import Stream, send_all

TRY = """
    for backends in json.loads(sys.argv[1]):
        try:
            ranklog.init(backends=backends)
        except ranklog.RanklogError as error:
            report(str(error))
"""


def test_init_names_the_installed_backends_and_starts_nothing(lab, tiny):
    job = lab.python(TRY, '[null, ["tyni"], {"../x": {}}, [7]]', RANKLOG_BACKENDS="tiny,nope").wait()
    advice = "is not a backend; choose from wandb, comet, mlflow, tensorboard, tiny, or install its package"
    assert job.reports == [f"{name!r} {advice}" for name in ("nope", "tyni", "../x", 7)]
    assert not lab.home.path.exists()


def test_commands_name_the_installed_backends_and_change_nothing(lab):
    Accounts(lab.home).add("ana")
    with pytest.raises(RanklogError, match="'nope' is not a backend; choose from wandb, comet"):
        lab.read("sync", "--to", "nope")
    assert "'nope' is not a backend" in lab.cli("user", "set-key", "ana", "nope", code=2).stderr
    assert (Accounts(lab.home).all()["ana"].keys, lab.processes()) == ({}, [])


def test_a_daemon_that_lacks_the_backend_keeps_the_run_and_delivers_it_once_it_has_it(lab, tiny, comet, without):
    lab.serve(**without)
    job = lab.python("ranklog.init(id='r', backends=['tiny', 'comet']).log({'x': 1})\nwait_for('end')")
    eventually(lambda: "in the daemon's Python, 'tiny' is not a backend" in job.stderr)
    lab.touch("end")
    eventually(lambda: lab.backend("r", "comet")["state"] == "delivered")
    assert lab.series("r", "x") == only(comet.experiments).series("x") == [(0, 1)]
    assert "install its package. Then run `ranklog stop` and `ranklog sync`" in lab.read("show", "r")
    assert tiny.calls == []
    lab.cli("stop")
    lab.cli("sync")
    assert (tiny.runs["r"].series("x"), tiny.runs["r"].fields["state"]) == ([(0, 1)], "finished")


def test_all_that_names_a_backend_still_opens_once_its_package_is_gone(lab, tiny, comet, without):
    source = """
        import pickle
        run = ranklog.init(id="r", backends=["tiny"])
        run.log({"x": 0}, step=0)
        with open("handle", "wb") as file:
            pickle.dump(run, file)
        touch("pickled")
        wait_for("more")
        run.log({"x": 1}, step=1)
        touch("logged")
        wait_for("never")
    """
    Accounts(lab.home).add("ana")
    Accounts(lab.home).set_key("ana", "tiny", VendorKey(KEY))
    lab.serve()
    lab.python("ranklog.init(id='plain', backends=[]).log({'x': 1})").wait()
    lab.python(source)
    lab.wait_for("pickled")
    eventually(lambda: lab.backend("r", "tiny")["sent"])
    lab.touch("more")
    lab.wait_for("logged")
    lab.close()
    assert list(lab.home.spools.iterdir())
    lab.env |= without

    assert sorted(run["id"] for run in lab.runs()) == ["plain", "r"]
    assert lab.series("r", "x") == [(0, 0), (1, 1)]
    assert "'tiny' is not a backend" in lab.cli("wait", "r", "--timeout", PATIENCE, code=1).stderr
    assert "'tiny' is not a backend" in lab.read("show", "r")
    assert "tiny" in lab.read("user", "list")
    assert "2 read whole" in lab.read("doctor", COMET_API_KEY=None)
    lab.wait("plain")
    lab.cli("sync", "plain", "--to", "comet")
    eventually(lambda: lab.read("gc") == "plain\n")

    lab.read("snapshot", "r", file := lab.work / "r.ranklog")
    assert "tiny" in lab.read("show", file)
    elsewhere = {"RANKLOG_HOME": lab.path / "elsewhere"}
    assert "'tiny' is not a backend" in lab.cli("sync", file, code=1, **elsewhere).stderr
    assert lab.series("r", "x", **elsewhere) == [(0, 0), (1, 1)]

    again = """
        import pickle
        with ranklog.attach("r") as guest:
            guest.log({"y": 1}, step=0)
        with open("handle", "rb") as file:
            pickle.load(file).log({"z": 2}, step=0)
    """
    lab.python(again).wait()
    eventually(lambda: (lab.series("r", "y"), lab.series("r", "z")) == ([(0, 1)], [(0, 2)]))


def test_a_plugin_that_cannot_be_loaded_is_named_and_harms_no_other(lab, tiny, install):
    broken = {
        "raises": ("import not_installed", "No module named 'not_installed'"),
        "exits": ("raise SystemExit('no licence')", "no licence"),
        "wrong": ("class It: pass", "is no `ranklog.Backend`"),
    }
    for name, (source, _) in broken.items():
        install(name, source)
    install("nosdk", "class It(Tiny): connection = 'missing_sdk:Connection'")
    errors = lab.python(TRY, json.dumps([[name] for name in broken])).wait().reports
    report = {line.split()[1]: line for line in lab.cli("doctor", code=1).stdout.splitlines()}
    for (name, (_, words)), error in zip(broken.items(), errors, strict=True):
        assert (repr(name) in error, words in error, error in report[name]) == (True, True, True)
    assert ("No module named 'missing_sdk'" in report["nosdk"], report["tiny"][:2]) == (True, "ok")

    lab.serve()
    lab.python("ranklog.init(id='r', backends=['tiny', 'nosdk'])", **NO_EXIT_WAIT).wait()
    eventually(lambda: "No module named 'missing_sdk'" in (lab.backend("r", "nosdk")["error"] or ""))
    eventually(lambda: lab.backend("r", "tiny")["state"] == "delivered")


def naming(*names):
    stream = Stream(world_size=1).log(0, x=1).end()
    spec = structs.replace(stream.hello.run, destinations=dict.fromkeys(names, Destination()))
    stream.hello = structs.replace(stream.hello, run=spec)
    return stream


def test_a_name_on_the_wire_cannot_touch_a_runs_own_files(lab):
    ana = lab.listen("tcp")
    send_all(ana, naming("id", "blobs", "journal"))
    eventually(lambda: all(lab.backend("run", name)["error"] for name in ("id", "blobs", "journal")))
    with contextlib.closing(transports.connect(ana["RANKLOG_ADDRESS"], ana["RANKLOG_TOKEN"])) as transport:
        for name in ("../x", "..", "", "a/b", "journal.db", "id\n", "X", "x" * 33):
            with pytest.raises(RefusedError, match="malformed"):
                transports.send(transport, naming(name).batch())
            with pytest.raises(RefusedError, match="malformed"):
                transports.ask(transport, Sync("run", keys={name: KEY}), bool)
    run = only(Store(lab.home).visible_to(LOCAL))
    assert (run.id, lab.series("run", "x"), list(run.path.glob("blobs/*"))) == ("run", [(0, 1)], [])
    assert (list(run.path.parent.iterdir()), lab.files_holding(KEY)) == ([run.path], [])

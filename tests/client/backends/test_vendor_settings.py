"""The vendors' own switches and variables mean here what they mean to their SDKs."""

import json
import sys

import pytest

from ranklog_sidecar.store.accounts import Accounts, VendorKey
from tests.support.lab import COMET_KEY, NO_EXIT_WAIT, RANKLOG, WANDB_KEY, eventually, only, source_of

KEY = "k" * 32
GLOBAL = "~/.config/wandb/settings"
OFFLINE, ONLINE = "[default]\nmode = offline\n", "[default]\nmode = online\n"

# The vendor, the mode, and what leads to it: variables, files, and `wandb` commands under "$".
CASES = [
    ("wandb", "online", {}),
    ("wandb", "offline", {"$": "offline"}),
    ("wandb", "offline", {".wandb/kept": "", "$": "offline"}),
    ("wandb", "disabled", {".wandb/kept": "", "$": "disabled"}),
    ("wandb", "online", {"$": "offline online"}),
    ("wandb", "online", {"$": "disabled enabled"}),
    ("wandb", "online", {".wandb/kept": "", "wandb/settings": OFFLINE}),
    ("wandb", "offline", {"wandb/settings": OFFLINE, "WANDB_DIR": "out"}),
    ("wandb", "offline", {"wandb/settings": OFFLINE, "WANDB_DIR": "out", "$": "enabled"}),
    ("wandb", "offline", {"wandb/settings": "[default]\nMode: offline\n"}),
    ("wandb", "offline", {"wandb/settings": OFFLINE + "[other]\nmode = online\n"}),
    ("wandb", "offline", {"wandb/settings": "[DEFAULT]\nmode = dryrun\n[default]\n"}),
    ("wandb", "offline", {GLOBAL: OFFLINE}),
    ("wandb", "online", {GLOBAL: OFFLINE, "wandb/settings": ONLINE}),
    ("wandb", "offline", {"~/conf/settings": OFFLINE, "WANDB_CONFIG_DIR": "~/conf"}),
    ("wandb", "online", {"$": "offline", "WANDB_MODE": "online"}),
    ("wandb", "online", {GLOBAL: OFFLINE, "WANDB_MODE": "run"}),
    ("wandb", "disabled", {"wandb/settings": ONLINE, "WANDB_MODE": "disabled"}),
    ("wandb", "online", {"WANDB_RUN_ID": "a", "WANDB_NAME": "b c", "WANDB_TAGS": "d,e", "WANDB_NOTES": "f\ng #1"}),
    ("wandb", "online", {"WANDB_RUN_GROUP": "a", "WANDB_JOB_TYPE": "b", "WANDB_RUN_NAME": "c"}),
    ("comet", "online", {}),
    *(("comet", "offline", {"COMET_START_ONLINE": no}) for no in ("0", "False", "f", "n", "off")),
    *(("comet", "disabled", {"COMET_AUTO_LOG_DISABLE": yes}) for yes in ("1", "True", "y")),
    ("comet", "online", {"COMET_AUTO_LOG_DISABLE": "0", "COMET_DISABLE_AUTO_LOGGING": "1"}),
    ("comet", "disabled", {"COMET_AUTO_LOG_DISABLE": "1", "COMET_START_ONLINE": "1"}),
    ("comet", "offline", {".comet.config": "[comet_start]\nonline = false # for now\n"}),
    ("comet", "offline", {".comet.config": "[comet]\n  workspace = lab\n    start_online = no\n"}),
    ("comet", "offline", {".comet.config": "[comet]\nworkspace = lab\n  [[start]]\n  online = no\n"}),
    ("comet", "offline", {".comet.config": "comet_start_online = no\n"}),
    ("comet", "disabled", {"~/.comet.config": "[comet_auto_log]\ndisable = true\n"}),
    ("comet", "online", {"~/.comet.config": "[comet]\nstart_online=0", ".comet.config": "[comet_start]\nonline=1"}),
    ("comet", "offline", {".comet.config": "[comet_start]\nonline=1", ".env": "COMET_START_ONLINE=0"}),
    ("comet", "online", {".env": "COMET_START_ONLINE=0", "COMET_START_ONLINE": "1"}),
    ("comet", "offline", {"~/mine.ini": "[comet_start]\nonline=0", "COMET_CONFIG": "~/mine.ini"}),
    ("comet", "offline", {"conf/.comet.config": "[comet_start]\nonline=0", "COMET_CONFIG": "conf"}),
    ("comet", "offline", {"old.ini": "[comet_start]\nonline=0", "COMET_INI": "old.ini", "COMET_CONFIG": "none"}),
    ("comet", "online", {"COMET_EXPERIMENT_KEY": KEY, "COMET_EXPERIMENT_NAME": "a"}),
    ("comet", "online", {".env": 'COMET_START_EXPERIMENT_NAME="try #3"', "COMET_START_EXPERIMENT_TAGS": "a, b"}),
]

# Each step runs in a fork, since the SDKs keep what they have read and take seconds to import.
COMPARE = source_of("vendor_settings")


def test_modes_and_labels_are_resolved_as_the_real_sdks_resolve_them(lab):
    results = lab.python(COMPARE, json.dumps(CASES)).wait().reports
    wrong = [
        (case, theirs, ours)
        for case, (theirs, ours) in zip(CASES, results, strict=True)
        if ours != theirs or ours[0] != case[1]
    ]
    assert wrong == []


def test_after_wandb_offline_no_path_uploads_until_the_user_says_so(lab, wandb):
    (lab.work / ".wandb").mkdir()
    lab.start(sys.executable, "-m", "wandb", "offline").wait()
    script = lab.script("""
        import multiprocessing
        def helper(run):
            run.log({"x": 1}, step=1)
        if __name__ == "__main__":
            run = ranklog.init(id="r")
            run.log({"x": 0}, step=0)
            (child := multiprocessing.get_context("spawn").Process(target=helper, args=(run,))).start()
            child.join()
            ranklog.attach("r").log({"x": 2}, step=2)
            sys.exit(3)
    """)
    assert "wandb (offline)" in lab.cli("run", "--", sys.executable, script, code=3).stderr
    lab.cli("sync", WANDB_MODE="online")
    assert "`mode` in .wandb/settings keeps jobs here from uploading" in lab.cli("doctor").stdout
    assert (lab.backend("r", "wandb")["state"], wandb.calls) == ("delivered", [])
    lab.cli("sync", "r", "--to", "wandb", RANKLOG_MODE="online")
    assert sorted(wandb.runs["r"].series("x")) == [(0, 0), (1, 1), (2, 2)]


def test_an_accounts_stored_keys_do_not_undo_a_switch(lab, wandb, comet):
    env = lab.listen("tcp") | {"WANDB_API_KEY": None, "COMET_API_KEY": None}
    Accounts(lab.home).set_key("ana", "wandb", VendorKey(WANDB_KEY))
    Accounts(lab.home).set_key("ana", "comet", VendorKey(COMET_KEY))
    (lab.work / ".wandb").mkdir()
    (lab.work / ".wandb/settings").write_text("[default]\nmode = disabled\n")
    lab.python("ranklog.init(id='r').log({'x': 1})", **env, COMET_AUTO_LOG_DISABLE="true").wait()
    lab.wait()
    assert (lab.show("r")["backends"], lab.series("r", "x")) == ({}, [(0, 1)])
    assert (wandb.calls, dict(comet.hits)) == ([], {})


@pytest.mark.parametrize("resume", ["ranklog.init(id='r')", "pickle.load(open('handle', 'rb'))"])
def test_an_online_run_that_is_resumed_with_its_vendor_off_uploads_no_more(lab, comet, resume):
    env = lab.listen("tcp") | {"COMET_API_KEY": None}
    Accounts(lab.home).set_key("ana", "comet", VendorKey(COMET_KEY, comet.url))
    first = "import pickle\npickle.dump(run := ranklog.init(id='r'), open('handle', 'wb'))\nrun.log({'x': 0}, 0)"
    lab.python(first, **env).wait()
    lab.wait()
    lab.python(f"import pickle\n{resume}.log({{'x': 1}}, 1)", **env, COMET_AUTO_LOG_DISABLE=1).wait()
    lab.wait()
    assert (lab.series("r", "x"), only(comet.experiments).series("x")) == ([(0, 0), (1, 1)], [(0, 0)])


@pytest.mark.parametrize(
    ("again", "uploaded"),
    [
        ("mode='offline'", [(0, 0)]),
        ("backends={'comet': {'mode': 'offline'}}", [(0, 0)]),
        ("config={'lr': 1}", [(0, 0), (1, 1)]),
    ],
)
def test_a_second_init_of_an_open_run_can_stop_its_uploads(lab, comet, again, uploaded):
    job = lab.python(f"""
        ranklog.init(id="r", world_size=1).log({{"x": 0}}, 0)
        wait_for("sent")
        ranklog.init(id="r", world_size=1, {again}).log({{"x": 1}}, 1)
    """)
    eventually(lambda: [each.series("x") for each in comet.experiments.values()] == [[(0, 0)]])
    lab.touch("sent")
    job.wait()
    lab.wait()
    assert (lab.series("r", "x"), only(comet.experiments).series("x")) == ([(0, 0), (1, 1)], uploaded)
    assert lab.show("r")["attempts"] == (2 if "offline" in again else 1)


@pytest.mark.parametrize("finishes", [False, True])
def test_a_second_init_adds_tags_and_backends_after_a_finish_and_says_so_before(lab, comet, finishes):
    job = lab.python(f"""
        run = ranklog.init(id="r", world_size=1, tags=["old"], backends=[])
        run.log({{"x": 0}}, 0)
        if {finishes}:
            run.finish()
        ranklog.init(id="r", world_size=1, tags=["old", "new"], backends=["comet"])
    """).wait()
    lab.wait()
    assert ("it lacks the tag 'new', the backend comet." in job.stderr) == (not finishes)
    assert ("new" in lab.show("r")["tags"]) == finishes
    assert [each.series("x") for each in comet.experiments.values()] == ([[(0, 0)]] if finishes else [])


def test_a_second_init_of_an_open_run_can_withhold_its_console(lab, wandb):
    source = """
        ranklog.init(id="r")
        ranklog.init(id="r", settings={"console": "off"})
        print("not for the vendor")
    """
    lab.python(source, RANKLOG_CAPTURE="console").wait()
    lab.wait()
    assert "not for the vendor" in lab.read("logs", "r")
    assert "not for the vendor" not in repr(vars(wandb.runs["r"]))


@pytest.mark.parametrize("switch", ["COMET_START_ONLINE=0", "RANKLOG_MODE=offline"])
def test_a_guest_or_a_handle_that_is_switched_offline_brings_no_key(lab, comet, switch):
    lab.env |= NO_EXIT_WAIT
    saving = "import pickle\npickle.dump(ranklog.init(id='r', backends=['comet']), open('handle', 'wb'))"
    lab.python(saving, COMET_API_KEY=None).wait()
    name, value = switch.split("=")
    source = """
        import glob, pickle
        for run in (ranklog.attach("r"), pickle.load(open("handle", "rb"))):
            run.log({"x": 1})
            assert run.flush(600)
            report(bool(glob.glob(os.environ["RANKLOG_HOME"] + "/runs/*/*/*.key")))
    """
    job = lab.python(source, **{name: value}).wait()
    assert (job.reports, dict(comet.hits)) == ([False, False], {})
    assert f"{name} keeps this process's key from comet" in job.stderr


LABELS = {
    "WANDB_NAME": "first",
    "WANDB_TAGS": "a, b,",
    "WANDB_RUN_GROUP": "g",
    "WANDB_NOTES": "n",
    "WANDB_JOB_TYPE": "j",
}


def labels(lab, id):
    shown = lab.show(id)
    return [shown[field] for field in ("name", "tags", "group", "notes", "job_type")]


def test_the_variables_reach_the_vendor_through_ranklog_run(lab, wandb):
    script = lab.script("ranklog.init().log({'x': 1})")
    job = lab.start(*RANKLOG, "run", "--", sys.executable, script, WANDB_RUN_ID="abc", **LABELS).wait()
    assert "identity from WANDB_RUN_ID" in job.stderr
    fields = wandb.runs["abc"].fields
    assert [fields[name] for name in ("displayName", "tags", "groupName", "notes", "jobType")] == [
        "first", ["a", "b"], "g", "n", "j",
    ]  # fmt: skip


def test_arguments_beat_the_variables_and_each_init_stays_a_run_of_its_own(lab):
    source = """
        ranklog.init(resume="must", world_size=2).log({"x": ranklog.run.rank}, step=0)
        ranklog.init(name="mine", tags=[], group="G", notes="N", job_type="J")
        ranklog.init(id="own")
    """
    for job in lab.ranks(source, 2, id=None, WANDB_RUN_ID="abc", **LABELS):
        job.wait()
    assert sorted(run["id"] for run in lab.runs()) == ["abc", "abc-2", "own"]
    assert (labels(lab, "abc"), lab.series("abc", "x")) == (["first", ["a", "b"], "g", "n", "j"], [(0, 0.5)])
    assert labels(lab, "abc-2") == ["mine", [], "G", "N", "J"]


def test_a_vendors_id_resumes_its_run_under_a_new_name_and_yields_to_ranklogs(lab):
    script = lab.script("ranklog.init()")
    for name in ("monday", "tuesday"):
        lab.python(script, COMET_EXPERIMENT_KEY=KEY, COMET_START_EXPERIMENT_NAME=name).wait()
    run = only(lab.runs())
    assert (run["id"], run["name"], run["attempts"]) == (KEY, "tuesday", 2)
    job = lab.python(script, WANDB_RUN_ID="abc", RANKLOG_RUN_ID="mine").wait()
    assert "WANDB_RUN_ID is ignored, since RANKLOG_RUN_ID names the run" in job.stderr
    assert [run["id"] for run in lab.runs()] == [KEY, "mine"]


def test_doctor_calls_mlflow_ready_with_its_default_store_or_a_server(lab):
    assert "ok   mlflow " in lab.read("doctor")
    assert "ok   mlflow " in lab.read("doctor", MLFLOW_TRACKING_URI="http://127.0.0.1:9")

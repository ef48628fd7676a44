"""Real Apprise, and a webhook on loopback."""

import contextlib
import json
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import psutil
import pytest

from ranklog_sidecar.export.notifications import notifying, policy
from ranklog_sidecar.export.notifications.apprising import Message, Services
from ranklog_sidecar.store import RunDir
from ranklog_sidecar.store.notified import Notified, Told
from tests.support import mistakes
from tests.support.lab import NO_EXIT_WAIT, eventually, only


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        status = 400 if server.refuses(body) else server.status
        (server.messages if status == 200 else server.refused).append((body["title"], body["message"]))
        server.may_answer.wait()
        self.send_response(status)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def hook(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.messages, server.refused, server.status, server.may_answer = [], [], 200, threading.Event()
        server.may_answer.set()
        server.refuses = lambda body: False
        server.place = f"json://127.0.0.1:{server.server_port}"
        lab.env["RANKLOG_NOTIFY"] = f"{server.place}/s3cr3t"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_a_failure_sends_one_message_with_the_run_the_rank_the_cause_and_the_link(lab, hook, wandb):
    source = """
        run = ranklog.init("digits", name="base")
        run.log({"x": 1}, step=0)
        wait_for("up")
        assert not run.rank, "<b>oom</b>"
    """
    jobs = lab.ranks(source, 2)
    url = eventually(lambda: lab.backend("job", "wandb").get("url"))
    lab.touch("up")
    for code, job in enumerate(jobs):
        job.wait(code)
    lab.wait()
    title, text = only(hook.messages)
    assert title == "base has failed"
    assert all(part in text for part in ("rank 1", "AssertionError: <b>oom</b>", "job of digits", url)), text
    eventually(lambda: not lab.files_holding("s3cr3t"))


def test_each_unrelated_task_of_srun_tells_of_its_own_alerts(lab, hook):
    source = """
        task = os.environ["SLURM_PROCID"]
        ranklog.init(name=f"try-{task}").alert("Plateau", f"in trial {task}")
    """
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 2, "SLURM_NNODES": 1}
    script = lab.script(source)
    for job in [lab.python(script, **step, SLURM_PROCID=task, SLURM_LOCALID=task) for task in range(2)]:
        job.wait()
    lab.wait()
    assert sorted(text.count("in trial 1") for _, text in hook.messages) == [0, 1]


def test_a_run_that_ends_well_sends_only_its_first_nan_and_its_own_alerts(lab, hook):
    source = """
        run = ranklog.init(id="r", name="base")
        for step in range(60):
            run.log({f"key{step // 20}": float("nan")}, step=step)
        run.alert("Plateau", "no gain for an hour")
    """
    lab.python(source).wait()
    lab.wait()
    messages = dict(hook.messages)
    assert (len(hook.messages), set(messages)) == (2, {"base has logged NaN or an infinity", "base says: Plateau"})
    assert "key0" in messages["base has logged NaN or an infinity"]
    assert messages["base says: Plateau"].startswith("no gain for an hour\nRun r of ")
    assert messages["base says: Plateau"].endswith("ranklog ui r")


def test_a_stall_is_told_while_the_job_hangs(lab, hook):
    source = """
        run = ranklog.init(name="base")
        for step in range(5):
            run.log({"x": 1}, step=step)
        time.sleep(1000)
    """
    lab.python(source, RANKLOG_STALLED_AFTER=1)
    title, text = eventually(lambda: hook.messages)[0]
    cause = json.loads(lab.read("why", only(lab.runs())["id"], "--json"))["cause"]
    assert (title, "script0.py" in cause, text.splitlines()[0]) == ("base has stalled", True, cause)


def test_alerts_are_limited_but_the_failure_is_still_told(lab, hook):
    source = "run = ranklog.init(name='base'); [run.alert(f'Alert {n}', 'text') for n in range(14)]; 1 / 0"
    lab.python(source).wait(1)
    lab.wait()
    assert [title for title, _ in hook.messages] == [*(f"base says: Alert {n}" for n in range(10)), "base has failed"]
    assert "4 more alerts were not sent" in hook.messages[-1][1]


def test_a_message_that_is_too_long_for_a_webhook_goes_again_brief(lab, hook):
    hook.refuses = lambda body: len(body["message"]) > 2000
    source = "ranklog.init(id='r', name='base').alert('Long', 'a' * 2500); raise ValueError('b' * 5000 + ' is bad')"
    lab.python(source).wait(1)
    lab.wait()
    assert [title for title, _ in hook.messages] == ["base says: Long", "base has failed"]
    assert all(text.endswith("ranklog ui r") for _, text in hook.messages)
    assert all(part in hook.messages[1][1] for part in ("rank 0", "ValueError: bbb", "bbb is bad"))


def test_alerts_that_are_refused_stand_in_the_way_of_nothing(lab, hook):
    hook.refuses = lambda body: "Bad" in body["title"]
    source = """
        run = ranklog.init(id="r", name="base")
        run.alert("Bad", "text")
        wait_for("refused")
        run.alert("Good", "text")
        wait_for("told")
        for number in range(5):
            run.alert(f"Bad {number}", "text")
        1 / 0
    """
    job = lab.python(source, RANKLOG_NOTIFY=f"nosuchservice://x {lab.env['RANKLOG_NOTIFY']}")
    eventually(lambda: hook.refused)
    lab.touch("refused")
    eventually(lambda: hook.messages)
    lab.touch("told")
    job.wait(1)
    lab.wait()
    assert [title for title, _ in hook.messages] == ["base says: Good", "base has failed"]
    assert ["1 more alerts" in hook.messages[0][1], "5 more alerts" in hook.messages[1][1]] == [True, True]


@pytest.mark.parametrize(
    ("limits", "keeps_link"),
    [
        ({"body_maxlen": 2000, "overflow_amalgamate_title": True}, True),  # as Discord's
        ({"body_maxlen": 4096, "title_maxlen": 0}, True),  # as Telegram's
        ({"body_maxlen": 160, "title_maxlen": 0}, False),  # as an SMS's
    ],
)
def test_a_message_fits_the_limits_that_apprise_knows_of_a_service(hook, monkeypatch, limits, keeps_link):
    from apprise.plugins.custom_json import NotifyJSON

    for name, limit in limits.items():
        monkeypatch.setattr(NotifyJSON, name, limit, raising=False)
    assert Services(hook.place).send(Message("base has failed", "cause " * 2000, "the link")) == []
    whole = "".join(only(hook.messages))
    assert limits["body_maxlen"] - 50 < len(whole) <= limits["body_maxlen"]
    assert (whole.startswith("base has failed"), whole.endswith("the link")) == (True, keeps_link)


def test_a_message_outlives_the_daemon_and_a_webhook_that_hangs_holds_up_nothing(lab, hook):
    source = """
        run = ranklog.init(id="r", name="base")
        run.alert("First", "text")
        wait_for("told")
        run.alert("Second", "text")
        wait_for("hanging")
        run.log({"x": 1})
        assert run.flush(300)
    """
    lab.serve()
    job = lab.python(source, **NO_EXIT_WAIT)
    eventually(lambda: hook.messages and lab.backend("r", "notify")["pending"] == 0)
    hook.status = 503
    hook.may_answer.clear()
    lab.touch("told")
    eventually(lambda: hook.refused)
    lab.touch("hanging")
    job.wait()
    lab.kill_daemon()
    hook.status = 200
    hook.may_answer.set()
    lab.serve()
    lab.wait()
    assert [title for title, _ in hook.messages] == ["base says: First", "base says: Second"]


@pytest.mark.parametrize("allowed", [True, False])
def test_a_lab_daemon_calls_only_what_its_admin_allows(lab, hook, allowed):
    job = lab.listen("tcp", RANKLOG_NOTIFY=None, RANKLOG_ALLOWED_NOTIFY_URLS=hook.place if allowed else None)
    lab.python("ranklog.init(id='r'); 1 / 0", **job, **NO_EXIT_WAIT).wait(1)
    if allowed:
        assert "ZeroDivisionError" in only(eventually(lambda: hook.messages))[1]
    else:
        error = eventually(lambda: lab.backend("r", "notify")["error"])
        assert ("allowed_notify_urls" in error, "s3cr3t" in error, hook.messages) == (True, False, [])


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("json://hooks.lab:8000/a/b", True),
        ("JSON://ana:pass@Hooks.Lab:8000/a?format=text", True),
        ("slack://T0/B0/abc/#alerts", True),
        ("json://hooks.lab/a", False),
        ("json://hooks.lab:8000@other.lab/a", False),
        ("json://hooks.lab:8000.other.lab/a", False),
        ("json://hooks.lab:8000/a, json://other.lab/a", False),
        ("mailto://ana:pass@mail.lab?to=ana@mail.lab", True),
        ("mailto://ana:pass@mail.lab?smtp=other.lab", False),
        ("slack://T0/B0/abc?template=/some/file", False),
    ],
)
def test_which_urls_a_list_allows(url, allowed):
    assert (policy.objection(url, ["json://hooks.lab:8000", "slack://", "mailto://mail.lab"]) is None) == allowed


def test_a_value_that_is_no_url_is_an_error_that_does_not_quote_it(lab):
    job = lab.python("ranklog.init()", RANKLOG_NOTIFY="s3cr3t").wait(1)
    assert ("RANKLOG_NOTIFY must hold Apprise URLs" in job.stderr, "s3cr3t" in job.stderr) == (True, False)


def test_a_training_mistake_reaches_the_vendors_and_the_hook(lab, hook, wandb, comet):
    lab.torchrun("ranklog.init(backends=['wandb', 'comet'])\n" + textwrap.dedent(mistakes.BYPASSING), 2).wait()
    lab.wait()
    message = only(mistakes.alerts_of(lab, only(lab.runs())["id"]))["message"]
    assert [message in text for _, text in hook.messages] == [True]
    assert [(each["title"], message in each["text"]) for each in only(wandb.runs).alerts] == [
        ("ranklog: diverged", True)
    ]
    assert "diverged" in only(comet.experiments).tags


def test_a_run_that_is_resumed_offline_sends_nothing_and_waits_for_nobody(lab, hook):
    lab.python("ranklog.init(id='r', name='base').alert('Online', 'text')").wait()
    lab.wait()
    lab.python("ranklog.init(id='r', mode='offline').alert('Offline', 'text')").wait()
    lab.wait()
    assert [title for title, _ in hook.messages] == ["base says: Online"]
    assert (lab.backend("r", "notify")["state"], lab.backend("r", "notify")["pending"]) == ("delivered", 0)


@pytest.mark.parametrize(("mode", "titles"), [("online", ["base says: Later"]), ("offline", [])])
def test_a_notifier_that_was_started_for_an_online_attempt_obeys_the_next_attempts_mode(lab, hook, mode, titles):
    lab.python("ranklog.init(id='r', name='base')").wait()
    lab.wait()
    run = RunDir(only(lab.home.runs.glob("*/r-*")))
    before = Notified.load(run, run.state(), "notify")
    lab.python(f"ranklog.init(id='r', mode={mode!r}).alert('Later', 'text')").wait()
    lab.wait()
    hook.messages.clear()
    with contextlib.closing(run.open()) as journal:
        notifying.tell(run, journal, before, save=lambda _: None, key=lab.env["RANKLOG_NOTIFY"])
    assert [title for title, _ in hook.messages] == titles


def test_notifications_cannot_be_named_as_a_backend(lab, hook):
    assert "set RANKLOG_NOTIFY" in lab.python("ranklog.init(backends=['notify'])").wait(1).stderr


def test_a_daemon_that_a_job_starts_does_not_inherit_its_urls(lab, hook):
    lab.python("ranklog.init(id='r').flush(300)").wait()
    assert "RANKLOG_NOTIFY" not in psutil.Process(lab.daemon().pid).environ()


def test_what_an_earlier_release_has_told_is_not_told_again():
    stored = b"""{"journal": "uid", "destination": {}, "position": 0, "rejected": 1, "files": 0, "alerts": 3,
        "backend": "notify", "notified": {"times": [1.0], "held_back": 2, "non_finite": 1, "failure": 1}}"""
    for _ in range(2):
        found = msgspec.json.decode(stored, type=Notified)
        assert (found.position, found.rejected) == (3, 1)
        assert found.told == Told(times=[1.0], held_back=2, non_finite=1, failure=1)
        stored = msgspec.json.encode(found)

"""One standing daemon for a whole lab."""

import base64
import contextlib
import json

import httpx
import pytest
import trustme

from ranklog._base.errors import RefusedError
from ranklog._contract.queries import ListRuns
from ranklog._link import transports
from ranklog_sidecar.store.accounts import Accounts
from tests.support.lab import COMET_KEY, RANKLOG, WANDB_KEY, Lab, eventually, only, under
from tests.support.relay import Relay

LOG = "ranklog.init(id=sys.argv[1], world_size=1).log({'x': 1})"
NO_VENDOR = dict.fromkeys(["WANDB_API_KEY", "WANDB_BASE_URL", "COMET_API_KEY", "COMET_URL_OVERRIDE"])


def set_key(lab, user, backend, key):
    (lab.work / "key").write_bytes(f' "{key}"\r\n'.encode("utf-8-sig"))
    lab.start("sh", "-c", f"{' '.join(RANKLOG)} user set-key {user} {backend} <key").wait()


def as_user(lab, env, name):
    return env | {"RANKLOG_TOKEN": Accounts(lab.home).add(name)}


def test_a_run_uses_its_jobs_key_or_its_users_and_never_anyone_elses(lab, wandb, comet):
    ana = lab.listen("tcp") | NO_VENDOR | {"RANKLOG_HOME": lab.path / "node"}
    ben, script = as_user(lab, ana, "ben"), lab.script(LOG)
    set_key(lab, "ana", "wandb", "a" * 40)
    set_key(lab, "ana", "comet", COMET_KEY)
    lab.python(script, "stored", **ana, WANDB_ENTITY="team").wait()  # a compute node that knows only the sidecar
    lab.python(script, "own", **ana | {"WANDB_API_KEY": "c" * 40, "WANDB_BASE_URL": wandb.url}).wait()
    lab.python(script, "none", **ana, RANKLOG_BACKENDS="none").wait()
    lab.python(script, "off", **ana, WANDB_MODE="disabled", COMET_START_ONLINE=0).wait()
    lab.python(script, "bens", **ben | {"WANDB_BASE_URL": wandb.url}, RANKLOG_BACKENDS="wandb").wait()
    lab.wait(**ana)
    assert {id: run.api_keys for id, run in wandb.runs.items()} == {"stored": {"a" * 40}, "own": {"c" * 40}}
    assert (wandb.runs["stored"].fields["entity"], len(comet.experiments)) == ("team", 2)
    assert "no API key" in eventually(lambda: lab.backend("bens", "wandb")["error"])

    set_key(lab, "ben", "wandb", "b" * 40)  # on the running daemon, for a run that has ended
    lab.wait(**ben)
    assert wandb.runs["bens"].api_keys == {"b" * 40}
    lab.cli("user", "list")
    lab.show("own", **ana)
    eventually(lambda: not under(lab.home.runs, "*.key"))
    lab.cli("stop")
    assert lab.files_holding("c" * 40) == lab.files_holding(WANDB_KEY) == []
    assert [path.name for path in lab.files_holding("a" * 40)] == ["accounts.json"]


def test_a_lab_daemon_sends_only_to_allowed_urls(lab, wandb, comet):
    env = lab.listen("http", RANKLOG_ALLOWED_VENDOR_URLS="https://api.wandb.ai, https://www.comet.com")
    smuggled = "key*" + base64.b64encode(json.dumps({"baseUrl": comet.url}).encode()).decode()
    job = lab.python(f"{LOG}\nwait_for('end')", "r", **env, COMET_URL_OVERRIDE=None, COMET_API_KEY=smuggled)
    eventually(lambda: all(f"may not send to {server.url}" in job.stderr for server in (wandb, comet)))
    assert (wandb.calls, dict(comet.hits), lab.exporters()) == ([], {}, [])
    eventually(lambda: lab.peek("r").get("summary"))
    assert lab.series("r", "x") == [(0, 1)]


def test_quotas_stop_one_user_and_nobody_else(lab):
    ana = lab.listen("tcp", RANKLOG_QUOTA_OPEN_RUNS=1, RANKLOG_QUOTA_DISK="1 MiB")
    ben = as_user(lab, ana, "ben")
    hog = lab.python("run = ranklog.init(id='hog')\nwait_for('fill')\nrun.log_file('big')\ntime.sleep(600)", **ana)
    eventually(lambda: lab.peek("hog"))
    assert "1 runs open already" in lab.python(LOG, "second", **ana).wait(None).stderr
    (lab.work / "big").write_bytes(bytes(4 * 2**20))
    lab.touch("fill")
    eventually(lambda: "fill the disk quota of 1.0MiB" in hog.stderr)
    lab.python(LOG, "calm", **ben).wait()
    assert lab.series("calm", "x", **ben | {"RANKLOG_HOME": lab.path / "desk"}) == [(0, 1)]


def test_a_flood_of_requests_is_refused_while_others_are_served(lab):
    ana = lab.listen("tcp", RANKLOG_QUOTA_REQUESTS=1)
    ben = as_user(lab, ana, "ben")
    with contextlib.ExitStack() as stack:
        flood, calm = (stack.enter_context(contextlib.closing(transports.connect(*e.values(), 60))) for e in (ana, ben))
        with pytest.raises(RefusedError, match="over the quota of 1 requests"):
            [transports.ask(flood, ListRuns(), list) for _ in range(500)]
        assert transports.ask(calm, ListRuns(), list) == []
    lab.python(LOG, "r", **ana).wait()
    eventually(lambda: lab.peek("r").get("summary") == {"x": 1})  # slowed, and not lost


@pytest.mark.heavy
def test_a_dead_vendor_gives_its_exporter_up_and_a_run_that_waits_says_so(lab, wandb, comet):
    ana = lab.listen("tcp", RANKLOG_MAX_EXPORTERS=1)
    comet.faults["metric"] = 503
    lab.python(LOG, "stuck", **ana, RANKLOG_BACKENDS="comet").wait()
    eventually(lambda: lab.backend("stuck", "comet")["error"])
    wandb.fail["*"] = "hang"
    lab.python(LOG, "first", **as_user(lab, ana, "ben"), RANKLOG_BACKENDS="wandb").wait()
    lab.python(LOG, "second", **as_user(lab, ana, "cy"), RANKLOG_BACKENDS="wandb").wait()
    eventually(lambda: "waiting for one of the daemon's 1 exporters" in str(lab.backend("second", "wandb")["error"]))
    assert lab.backend("second", "wandb")["state"] == "waiting"
    wandb.fail.clear()
    lab.wait("first")
    lab.wait("second")
    assert lab.backend("stuck", "comet")["state"] != "delivered"


def test_zeromq_is_encrypted_and_knows_its_daemon(lab, tmp_path):
    env = lab.listen("tcp")
    with Relay(env["RANKLOG_ADDRESS"]) as relay:
        lab.python(LOG, "very-secret-run", **env | {"RANKLOG_ADDRESS": relay.address}).wait()
    assert lab.series("very-secret-run", "x") == [(0, 1)]
    assert b"CURVE" in relay.seen
    assert not any(text.encode() in relay.seen for text in ("very-secret-run", env["RANKLOG_TOKEN"][-48:]))
    foreign = Accounts(Lab(tmp_path).home).add("ana")
    assert "CURVE handshake" in lab.cli("runs", code=1, **env | {"RANKLOG_TOKEN": foreign}).stderr


def test_https_with_the_labs_own_authority(lab):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(lab.work / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(lab.work / "server.pem")
    env = lab.listen("http", RANKLOG_TLS_CERT="server.pem")
    assert env["RANKLOG_ADDRESS"].startswith("https://")
    assert "RANKLOG_CA_FILE" in lab.cli("runs", code=1, **env).stderr
    lab.python(LOG, "r", **env, RANKLOG_CA_FILE=lab.work / "ca.pem").wait()
    assert lab.series("r", "x") == [(0, 1)]


@pytest.fixture
def http(lab):
    env = lab.listen("http")
    headers = {"Authorization": f"Bearer {env['RANKLOG_TOKEN']}"}
    with httpx.Client(base_url=env["RANKLOG_ADDRESS"], headers=headers, trust_env=False, timeout=60) as client:
        yield client


def test_the_json_route_logs_for_curl_and_explains_bad_input(lab, http):
    assert http.post("/v1/runs/r/log", json={"data": {"a": {"b": 1}}, "step": 5, "project": "p"}).json() == {
        "logged": 1
    }
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    http.post("/v1/runs/r/log", content='{"data": {"a/b": NaN}}\r\n'.encode("utf-8-sig"), headers=as_curl)
    bad = {
        "{": "not JSON",
        "{}": "data",
        '{"data": {"k": [1]}}': "'k'",
        '{"data": {}, "stpe": 1}': "stpe",
        "[]": "valid",
    }
    for body, words in bad.items():
        response = http.post("/v1/runs/r/log", content=body)
        assert (response.status_code, words in response.json()["detail"]) == (400, True)
    http.post("/v1/runs/r/log", json={"data": {"a/b": 3}, "finish": True})
    lab.wait()
    assert (lab.series("r", "a/b"), lab.show()["project"]) == ([(5, 1), (6, "NaN"), (7, 3)], "p")


def test_every_route_refuses_a_missing_wrong_removed_or_other_users_token(lab, http):
    http.post("/v1/runs/mine/log", json={"data": {"x": 1}}).raise_for_status()
    removed, other = (Accounts(lab.home).add(name) for name in ("gone", "ben"))
    lab.cli("user", "remove", "gone")
    paths = http.get("/openapi.json").json()["paths"] | {"/v1/batch": ["post"]}
    routes = [(only(list(methods)), path.replace("{id}", "mine")) for path, methods in paths.items()]
    assert sorted(path for _, path in routes if not path.startswith("/v1/")) == ["/healthz", "/metrics"]
    guarded = [route for route in routes if route[1].startswith("/v1/")]
    assert len(guarded) == 5

    def call(method, path, token):
        headers = {"Authorization": f"Bearer {token}".strip()}
        return http.request(method, path, headers=headers, json={"data": {"x": 2}, "step": 0})

    assert {call(*route, token).status_code for route in guarded for token in ("", "rl_x", removed)} == {401}
    assert [call("get", f"/v1/runs/{path}", other).status_code for path in ("mine", "ana/mine/history")] == [404] * 2
    assert call("get", "/v1/runs", other).json() == []
    call("post", "/v1/runs/mine/log", other).raise_for_status()
    assert (lab.series("ana/mine", "x"), lab.series("ben/mine", "x")) == ([(0, 1)], [(0, 2)])


def test_metrics_name_nobody_and_the_api_page_needs_no_internet(http):
    http.post("/v1/runs/secret-run/log", json={"data": {"x": 1}})
    http.post("/v1/batch", content=b"junk")
    figures = http.get("/metrics").text
    assert {"ranklog_open_runs 1.0", 'ranklog_replies_total{code="malformed"} 1.0'} <= set(figures.splitlines())
    assert "secret-run" not in figures
    page = http.get("/docs").text
    assert "://" not in page
    assert http.get(page.partition('<script src="')[2].partition('"')[0]).status_code == 200


def test_the_first_start_makes_an_account_with_the_environments_keys(lab, wandb):
    daemon = lab.serve("--http", "127.0.0.1:0", RANKLOG_FIRST_USER="admin")
    token_file = lab.home.path / "first-token"
    assert (str(token_file) in daemon.stderr, token_file.read_text().strip() in daemon.stderr) == (True, False)
    lab.python(LOG, "r", RANKLOG_ADDRESS=lab.daemon().addresses[0], RANKLOG_TOKEN_FILE=token_file, **NO_VENDOR).wait()
    lab.wait()
    assert wandb.runs["r"].api_keys == {WANDB_KEY}


def test_doctor_passes_a_good_set_up_and_says_how_to_fix_a_bad_one(lab, wandb, comet):
    env = lab.listen("tcp")
    assert lab.cli("doctor").stdout.count("the key is accepted") == 2
    assert "knows you as ana" in lab.cli("doctor", **env).stdout
    assert "token is wrong" in lab.cli("doctor", code=1, **env | {"RANKLOG_TOKEN": env["RANKLOG_TOKEN"][:-1]}).stdout
    assert "Check RANKLOG_ADDRESS" in lab.cli("doctor", code=1, RANKLOG_ADDRESS="http://127.0.0.1:9").stdout
    wandb.bad_keys.add(WANDB_KEY)
    lab.home.path.chmod(0o777)
    report = lab.cli("doctor", code=1, COMET_API_KEY="wrong-comet-key", RANKLOG_ADRESS="x").stdout
    assert report.count("the API key was refused") == 2
    assert all(words in report for words in ("chmod go-w", "did you mean RANKLOG_ADDRESS?"))
    assert "wrong-comet-key" not in report

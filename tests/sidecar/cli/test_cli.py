import csv
import io
import stat

import pytest

from tests.support.lab import RANKLOG, eventually, free_port, under

HOSTILE = "[red]\x1b[2J=cmd"


def test_runs_are_found_by_id_name_or_prefix_and_shown_as_text(lab):
    assert "no runs yet" in lab.cli("runs").stderr
    source = f"""
        for id in ("alpha", "alps"):
            run = ranklog.init("[bold]p", id=id, name=id.upper(), config={{"note": {HOSTILE!r}}})
            run.log({{"=key": {HOSTILE!r}, "x": -1.5, "y": float("nan")}})
    """
    lab.python(source).wait()
    assert [lab.show(reference)["id"] for reference in ("alpha", "ALPS", "alph")] == ["alpha", "alps", "alpha"]
    assert "alpha, alps" in lab.cli("show", "alp", code=1).stderr
    for command in (["show"], ["history"], ["wait"], ["sync"]):
        failed = lab.cli(*command, "nothing", code=1)
        assert (failed.stdout, "there is no run 'nothing'" in failed.stderr) == ("", True)

    assert "[bold]p" in lab.cli("runs").stdout
    text = lab.cli("show", "alpha").stdout
    assert ("[red]\\x1b[2J=cmd" in text, "\x1b" in text) == (True, False)
    rows = list(csv.DictReader(io.StringIO(lab.cli("history", "alpha", "--format", "csv").stdout)))
    assert list(rows[0]) == ["key", "step", "value", "n", "attempt", "time"]
    assert [(row["key"], row["value"]) for row in rows] == [("'=key", "[red]\\x1b[2J=cmd"), ("x", "-1.5"), ("y", "NaN")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["show"], "Missing argument"), (["wait", "--timeout", "-1"], "Invalid value"), (["--bogus"], "No such option")],
)
def test_a_usage_error_is_a_message(lab, arguments, words):
    stderr = lab.cli(*arguments, code=2).stderr
    assert (words in stderr, "Traceback" in stderr) == (True, False)


def test_history_into_a_closed_pipe_is_quiet(lab):
    lab.python("run = ranklog.init(id='r')\nfor step in range(5000): run.log({'x': step})").wait()
    job = lab.start("sh", "-c", f"{' '.join(RANKLOG)} history r | head -n 1").wait()
    assert (len(job.reports), job.stderr) == (1, "")


def test_wait_times_out_on_a_live_run_and_says_why(lab):
    lab.python("ranklog.init(id='r')\nwait_for('end')")
    eventually(lambda: lab.peek("r"))
    assert "still running" in lab.cli("wait", "--timeout", 0.2, code=1).stderr
    lab.touch("end")
    lab.wait("r")


def test_a_token_is_printed_alone_and_stored_only_as_a_hash(lab):
    token = lab.cli("user", "add", "ana").stdout
    assert token.split() == [token.strip()]
    assert [path.suffix for path in lab.files_holding(token.strip())] == [".out"]
    assert "exists" in lab.cli("user", "add", "ana", code=1).stderr
    assert "cannot be a user name" in lab.cli("user", "add", "../x", code=1).stderr
    assert "ana" in lab.cli("user", "list").stdout
    lab.cli("user", "remove", "ana")
    assert lab.cli("user", "list").stdout == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--http", "nonsense"], "HOST:PORT"),
        (["--http", "127.0.0.1:0", "--tls-cert", "none.pem"], "cannot use none.pem"),
        (["--http", "0.0.0.0:0"], "--allow-plain-http"),
    ],
)
def test_serve_refuses_what_is_malformed_or_unsafe(lab, arguments, words):
    assert words in lab.cli("serve", *arguments, code=1).stderr


def test_a_port_in_use_is_named(lab):
    place = f"127.0.0.1:{free_port()}"
    lab.serve("--http", place)
    assert place in lab.cli("serve", "--zmq", place, code=1, RANKLOG_HOME=lab.path / "other").stderr


@pytest.mark.parametrize("transport", ["tcp", "http"])
def test_a_wrong_token_is_named_and_a_pasted_one_works(lab, transport):
    env = lab.listen(transport)
    script = lab.script("report(ranklog.init(id='r').flush())")
    refused = lab.python(script, **env | {"RANKLOG_TOKEN": env["RANKLOG_TOKEN"][:-4]}).wait(None)
    # It raises if the refusal comes within the handshake, and warns if the machine is slower than that.
    assert (refused.process.returncode, refused.reports) in ((1, []), (0, [False]))
    assert f"the daemon at {env['RANKLOG_ADDRESS']} refused: the token is wrong" in refused.stderr
    assert lab.python(script, **env | {"RANKLOG_TOKEN": f' "{env["RANKLOG_TOKEN"]}"\r\n'}).wait().reports == [True]


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o755), (0o2775, 0o2755), (0o1777, 0o1777)], ids=oct)
def test_a_folder_with_other_files_keeps_its_readers_when_it_becomes_the_home(lab, before, after):
    (home := lab.path / "project").mkdir()
    (home / "train.py").touch()
    home.chmod(before)
    job = lab.start(*RANKLOG, "user", "add", "ana", RANKLOG_HOME=home).wait(1 if before == 0o1777 else 0)
    assert ("is for all users" in job.stderr, stat.S_IMODE(home.stat().st_mode)) == (before == 0o1777, after)
    assert {path.name for path in home.iterdir() if path.stat().st_mode & 0o077} <= {"train.py"}


def test_state_is_private_even_in_a_home_too_long_for_a_socket(lab):
    home = lab.path / ("deep" * 30) / "home"
    job = lab.python(
        "os.umask(0)\nrun = ranklog.init(id='r')\nrun.log({'x': 1})\nreport(run.flush())", RANKLOG_HOME=home
    )
    assert job.wait().reports == [True]
    lab.cli("stop", RANKLOG_HOME=home)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (home, *under(home, "*")) if path.is_dir()} == {0o700}


def test_a_command_starts_without_what_only_the_daemon_needs(lab):
    job = lab.python("""
        import ranklog_sidecar.cli
        report(sorted({"zmq", "numpy", "fastapi", "httpx", "ranklog_sidecar.settings"} & set(sys.modules)))
    """).wait()
    assert job.reports == [[]]

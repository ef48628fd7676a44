"""Text is stored and printed whole, whatever the locale's encoding."""

import csv
import io
import json
import shutil
import subprocess

import pytest

from tests.support.lab import RANKLOG, only

WORD = "实验"


@pytest.fixture(params=["C", pytest.param("en_US.ISO-8859-1", marks=pytest.mark.heavy)])
def locale(request, lab):
    """Every process of the lab runs under it, with Python's own remedies off."""
    lab.env |= {"LC_ALL": request.param, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "LOCPATH": str(lab.path)}
    lab.env.pop("PYTHONIOENCODING", None)
    if request.param != "C":
        command = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", lab.path / request.param]
        if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("building a Latin-1 locale needs localedef and its sources")
    return {"C": "ascii"}.get(request.param, "iso8859-1")


def test_a_job_and_the_commands_keep_text_that_the_locale_lacks(lab, locale):
    (git := lab.work / ".git/refs/heads").mkdir(parents=True)
    (git / WORD).write_text("a" * 40)
    (lab.work / ".git/HEAD").write_bytes(f"ref: refs/heads/{WORD}\n".encode())
    (lab.work / ".git/config").write_bytes(f"[user]\nname = {WORD}\n".encode())
    (lab.work / "model").mkdir()
    (lab.work / "model" / WORD).touch()
    source = f"""
        word = {WORD!a}
        run = ranklog.init(word, id=word, name=word, config={{word: word, "argument": sys.argv[1]}})
        run.log({{word: word}})
        run.log_file("model")
        report([sys.getfilesystemencoding(), run.name])
    """
    assert lab.python(source, WORD).wait().reports == [[locale, WORD]]
    shown = lab.show()
    typed = WORD if locale == "ascii" else WORD.encode().decode(locale)  # in Latin-1, those bytes are six letters
    assert (shown["name"], shown["config"]) == (WORD, {WORD: WORD, "argument": typed})
    assert (only(shown["files"])["name"], shown["dropped"]) == (f"model/{typed}", {})
    assert (shown["environment"]["git_branch"], shown["environment"]["git_commit"]) == (WORD, "a" * 40)

    lab.read("snapshot", WORD, lab.work / "run.ranklog")
    lab.start("sh", "-c", '"$@" > shown', "sh", *RANKLOG, "show", "run.ranklog").wait()
    assert "\\u5b9e\\u9a8c" in (lab.work / "shown").read_text(locale)
    rows = csv.DictReader(io.StringIO(lab.cli("history", "run.ranklog", "--format", "csv").stdout))
    assert [(row["key"], row["value"]) for row in rows] == [(WORD, WORD)]
    if locale == "ascii":
        assert json.loads(lab.cli("history", WORD, "--key", WORD).stdout)["value"] == WORD


def test_the_vendors_get_text_whole_from_a_home_outside_ascii(lab, locale, wandb, comet):
    lab.env["RANKLOG_HOME"] = str(lab.path / WORD)
    typed = WORD if locale == "ascii" else "plain"
    source = f"""
        word = {WORD!a}
        run = ranklog.init(id="r", name=sys.argv[1], tags=sys.argv[1:])
        run.log({{"page": ranklog.Html(word), "table": ranklog.Table([word], [[word]]), word: ranklog.Text(word)}})
        run.log_file(__file__, word)
    """
    lab.python(source, typed, WANDB_NOTES=typed).wait()
    lab.wait()
    shown = lab.show("r")
    assert (shown["name"], shown["notes"], shown["tags"], shown["dropped"]) == (typed, typed, [typed], {})
    run, experiment = wandb.runs["r"], only(comet.experiments)
    assert (WORD.encode() in run.files[only(run.received)["page"]["path"]], WORD in run.files) == (True, True)
    assert only([body["html"] for route, body in experiment.writes if route.endswith("html")]).endswith(WORD)
    assert WORD in [upload["fileName"] for upload in experiment.uploads]

"""A flood of warnings hides no other."""

from collections import Counter

from ranklog._base import errors


def test_the_full_spool_is_reported_after_thousands_of_other_warnings(lab):
    source = """
        run = ranklog.init(id="r")
        for number in range(2000):
            run.log({f"bad{number}": object()})
        for step in range(3000):
            run.log({"text": "x" * 1000})
    """
    away = {"RANKLOG_ADDRESS": "http://127.0.0.1:9", "RANKLOG_TOKEN": "t", "RANKLOG_EXIT_WAIT": 0}
    job = lab.python(source, RANKLOG_MAX_SPOOL_BYTES=2**20, RANKLOG_CAPTURE="none", **away).wait()
    assert "the spool is full" in job.stderr
    assert job.stderr.count("dropped 'bad") == 131


def test_a_flood_is_thinned_out_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(errors, "_warned", set())
    monkeypatch.setattr(errors, "_counts", Counter())
    for topic in [*range(300), "full", "full"]:
        errors.warn_once(topic, str(topic), kind="disk" if topic == "full" else "")
    assert capsys.readouterr().err.splitlines()[126:] == [
        "ranklog: 126",
        "ranklog: 127 (warning 128 of this kind; the next that is shown is 256)",
        "ranklog: 255 (warning 256 of this kind; the next that is shown is 512)",
        "ranklog: full",
    ]

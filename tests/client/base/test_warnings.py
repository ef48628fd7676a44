"""A flood of warnings hides no other."""

from collections import defaultdict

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
    assert 100 <= job.stderr.count("dropped 'bad") < 110


def test_a_flood_goes_on_at_one_warning_a_minute_and_says_what_it_held_back(monkeypatch, capsys):
    monkeypatch.setattr(errors, "_warned", set())
    monkeypatch.setattr(errors, "_kinds", defaultdict(errors._Kind))
    calls = [(0, number, "") for number in range(150)] + [(1, "full", "disk"), (61, 120, ""), (62, 121, "")]
    for now, topic, kind in calls:
        monkeypatch.setattr(errors.time, "monotonic", lambda now=now: now)
        errors.warn_once(topic, str(topic), kind=kind)
    monkeypatch.undo()
    assert capsys.readouterr().err.splitlines()[98:] == [
        "ranklog: 98",
        "ranklog: 99 (more like it come once a minute)",
        "ranklog: full",
        "ranklog: 120 (50 like it were not shown)",
    ]

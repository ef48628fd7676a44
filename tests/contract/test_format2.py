"""What journal format 2 added must open whole in every later version. Never regenerate this fixture."""

from pathlib import Path

from ranklog_sidecar.curves import curve
from ranklog_sidecar.journal import FIRST_STEP, LAST_STEP
from ranklog_sidecar.store import Store
from tests.support.lab import only

EXPORT = Path(__file__).parents[1] / "fixtures/format2/run.ranklog"


def test_an_export_keeps_its_alerts_stacks_timers_bands_and_outline(lab, comet):
    lab.cli("sync", EXPORT)
    shown = lab.show("run")
    assert [(alert["kind"], alert["rank"], alert["step"], alert["active"]) for alert in shown["alerts"]] == [
        ("straggler", 1, 299, True),
        ("non_finite", 1, 299, True),
        ("stalled", 0, 299, True),
    ]
    assert shown["stacks"][1] == {"ranks": [1], "place": "in `f1`, train.py:7", "frames": [["train.py", 7, "f1"]]}
    assert shown["ranks"][1]["timers"] == {"data": 0.25}
    assert only(comet.experiments).tags == {"straggler", "non_finite", "stalled"}
    with only(Store(lab.home).visible_to()).reading() as journal:
        assert curve(journal, "x", 5, 5).marks == [(5, 6, 5, 7)]
        assert journal.spans(1, FIRST_STEP, LAST_STEP) == [(255, [(0, 1, 0, 2), (255, 256, 255, 257)])]

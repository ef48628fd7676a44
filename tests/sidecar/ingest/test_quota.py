"""An account that nears its disk quota, and one that fills it."""

import math

import pytest

from ranklog._base import RefusedError
from ranklog_sidecar.model.detect.quota import Outlook
from ranklog_sidecar.serve.access.quotas import Quotas
from ranklog_sidecar.settings import Settings
from tests.support.steps import Clock
from tests.support.wire import Stream


def test_the_outlook_follows_the_rate_and_files_stop_before_numbers_do(tmp_path):
    (tmp_path / "ana").mkdir()
    quotas = Quotas(tmp_path, Settings(quota_disk=1000), clock := Clock())

    def seconds_left(used):
        quotas.count_bytes("ana", 1)
        (tmp_path / "ana" / "journal").write_bytes(bytes(used))
        clock.now += 3600
        quotas.measure()
        return quotas.outlook("ana").seconds

    assert [seconds_left(used) for used in (100, 110, 1000)] == [math.inf, pytest.approx(89 * 3600), 0]
    with pytest.raises(RefusedError, match="fill the disk quota"):
        quotas.count_bytes("ana", 1, is_file=True)
    seconds_left(1250)
    with pytest.raises(RefusedError, match="fill the disk quota"):
        quotas.count_bytes("ana", 1)


def test_a_run_is_warned_a_day_ahead(bench):
    bench.send(rank := Stream(0, 1))
    for hours, alerts in ((25, []), (23, [("quota", None, True)]), (math.inf, [("quota", None, False)])):
        bench.recorder.monitor.quota_outlook = Outlook("1 GiB", hours * 3600)
        assert bench.send(rank).alerts() == alerts
    assert "1 GiB will be full in about 23 h" in bench.journal.alerts_after(0)[0].finding.alert.message


@pytest.mark.parametrize("lot", [1, 100], ids=["loose", "blocks"])
def test_at_the_quota_every_row_is_kept_and_new_points_are_thinned(bench, lot):
    ranks = Stream(0, 2), Stream(1, 2)
    for first in range(0, 400, lot):
        if first == 100:
            bench.recorder.monitor.quota_outlook = Outlook("1 GiB", 0)
            bench.send(*ranks)
        for step in range(first, first + lot):
            for number, rank in enumerate(ranks):
                rank.log(step, x=float(step + 2 * number))
        bench.send(ranks[0]).send(ranks[1])
    assert [step for step, *_ in bench.rows("x", rank=1)] == [*range(100), 194, 291, 388]
    assert (bench.alerts(), bench.state.gaps.thinned_points) == ([("quota", None, True)], 2 * 297)

    bench.send(ranks[0].log(50, x=0.0).log(150, x=0.0), ranks[1]).send(*ranks, after=11)
    assert bench.rows("x") == [(step, 26 if step == 50 else step + 1, 2) for step in range(400)]
    assert bench.state.gaps.too_late == 1

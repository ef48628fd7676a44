"""Memory that climbs towards its limit."""

import random

import pytest
from msgspec import structs

from ranklog._contract.records import System
from ranklog._contract.vitals import Memory
from ranklog_sidecar.model.detect.memory import Gauge, Sample
from tests.support.wire import Bench, Stream

GIB = 2**30


def first_alert(share_at, seconds, every):
    gauge, noise = Gauge(), random.Random(0)
    for time in range(0, seconds, every):
        gauge.add(Sample(time, min(1.0, share_at(time) + noise.uniform(-0.001, 0.001))))
        if gauge.climb():
            return time
    return None


@pytest.mark.parametrize("lasts", [60, 3600, 5 * 86_400])
def test_a_leak_is_told_before_the_kill_whatever_its_pace(lasts):
    assert 0.5 * lasts < first_alert(lambda time: 0.3 + 0.7 * time / lasts, lasts, 1 + lasts // 10_000) < 0.95 * lasts


@pytest.mark.parametrize(
    "share_at",
    [
        lambda time: 0.97,
        lambda time: min(0.65, time / 300),
        lambda time: 0.95 - 0.9 * 0.5 ** (time / 3),
        lambda time: 0.8 + 0.15 * (time % 7) / 7,
        lambda time: 0.9 if time > 500 else 0.5,
    ],
    ids=["full", "a dataset is loaded", "a cache fills", "a saw", "a jump"],
)
def test_memory_that_is_only_well_used_raises_nothing(share_at):
    assert first_alert(share_at, 20_000, 1) is None


def test_a_host_a_limit_and_a_gpu_are_each_named_and_the_alert_clears(tmp_path):
    bench, rank = Bench(tmp_path / "journal.db"), Stream(0, 1, host="node7")

    def pass_time(used):
        memory = Memory(GIB, (100 - used) * GIB, 100 * GIB, 50 * GIB, group_used=used * GIB // 2)
        rank.status = structs.replace(rank.status, memory=memory)
        bench.send(rank.add(System, {"gpu.3.memory_percent": float(used)}, time=bench.now), after=10)

    for used in range(60, 80):
        pass_time(used)
    assert [each.message.partition(" is 75% full")[0] for each in (f.alert for f in bench.recorder.monitor.active)] == [
        "the memory of node7",
        "the job's memory limit on node7",
        "the memory of GPU 3 on node7",
    ]
    for _ in range(2):
        pass_time(30)
    assert bench.recorder.monitor.active == []

"""NCCL has not run here. Its records below follow ProcessGroupNCCL.cpp and FlightRecorderDetail.hpp."""

import itertools
import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest

from ranklog._contract.vitals import Call, RankRange, Wait
from ranklog._vitals import collectives, flight_recorder
from tests.support.lab import eventually, only, source_of

_clock = itertools.count(1)
GROUPS = {"0": [0, 1, 2, 3], "5": [1, 3]}


def entry(
    name, number, *, state="completed", retired=None, group=("0", "default_pg"), id=0, p2p=False, sizes=((4, 8),)
):
    return {
        "record_id": next(_clock),
        "pg_id": id,
        "process_group": group,
        "collective_seq_id": 0 if p2p else number,
        "p2p_seq_id": number if p2p else 0,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": next(_clock),
        "input_sizes": sizes,
        "input_dtypes": ["BFloat16"] * len(sizes),
        "state": state,
        "retired": state == "completed" if retired is None else retired,
        "is_p2p": p2p,
    }


def nccl(*entries, counters=(-1, -1, -1)):
    names = (f"last_{name}_collective" for name in ("enqueued", "started", "completed"))
    record = {"version": "2.10", "pg_status": {"0": dict(zip(names, map(str, counters), strict=True))}}
    return {"nccl": lambda whole, _: json.dumps(record | ({"entries": entries} if whole else {})).encode()}


def test_a_rank_stands_at_its_oldest_unfinished_call_though_it_has_enqueued_more():
    recorder = nccl(
        entry("all_reduce_barrier", 1),
        entry("_all_gather_base", 1, state="scheduled", group=("5", "mesh_dp"), id=1),
        entry("all_reduce", 2, state="scheduled"),
    )
    trace = flight_recorder.trace(recorder, GROUPS)
    gather = Call(1, "all_gather_base", "bfloat16[4, 8]", "32 bfloat16")
    assert trace.wait == Wait("nccl:5", gather, (RankRange(1, 4, 2),), "mesh_dp")
    assert trace.calls == {"nccl:5": (), "nccl:0": (Call(1, "barrier"),)}


def test_the_parts_of_a_coalesced_call_and_calls_that_no_watchdog_retires_have_ended():
    parts = [entry("all_reduce", 1, state="scheduled") for _ in range(2)]
    recorder = nccl(*parts, entry("coalesced", 1, sizes=()), entry("broadcast", 2, retired=False))
    trace = flight_recorder.trace(recorder, GROUPS)
    assert (trace.wait, [call[:2] for call in trace.calls["nccl:0"]]) == (None, [(1, "all_reduce"), (2, "broadcast")])


def test_a_receive_names_its_peer_by_global_rank():
    recorder = nccl(entry("recv 1<-0", 3, state="started", p2p=True, group=("5", "undefined")))
    assert flight_recorder.trace(recorder, GROUPS).wait == Wait(
        "nccl:5", Call(3, "recv"), (RankRange(1, 4, 2),), "5", True, has_started=True
    )


@pytest.mark.parametrize("state", ["completed", "scheduled"])
def test_a_batch_of_sends_stands_as_the_entry_that_closes_it(state):
    earlier = entry("all_reduce", 3)
    parts = [entry(name, 7, state="scheduled", p2p=True) for name in ("send 1->2", "recv 1<-0")]
    recorder = nccl(earlier, *parts, entry("coalesced", 3, state=state, sizes=()))
    trace = flight_recorder.trace(recorder, GROUPS)
    waiting = Wait("nccl:0", Call(7, "send"), (RankRange(0, 3, 1),), is_pair=True)
    assert trace.wait == (waiting if state == "scheduled" else None)
    assert [call[:2] for call in trace.calls["nccl:0"]] == [(3, "all_reduce")]


def test_a_hang_after_a_finished_batch_of_sends_is_seen():
    batch = entry("send 1->2", 7, state="scheduled", p2p=True), entry("coalesced", 3, sizes=())
    hung = entry("all_reduce", 4, state="scheduled") | {"timeout_ms": 100_000}
    wait = flight_recorder.trace(nccl(*batch, hung), GROUPS).wait
    assert (wait.call[:2], wait.timeout) == ((4, "all_reduce"), 100)


@pytest.mark.parametrize(
    ("version", "given", "expected"),
    [
        ("2.6.0+cu124", {}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}),
        ("2.10.0", {}, {"TORCH_FR_BUFFER_SIZE": "2000"}),
        ("2.9.1", {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, {}),
        ("2.9.1", {"RANKLOG_NO_PATCH": "recorder"}, {}),
        ("2.11.0", {}, {}),
    ],
)
def test_an_older_torchs_recorder_is_switched_on_unless_the_user_has_chosen(version, given, expected):
    with mock.patch.dict(os.environ, given, clear=True):
        flight_recorder.switch_on(SimpleNamespace(__version__=version))
        assert dict(os.environ) == given | expected


def test_with_no_timing_a_rank_waits_while_its_gpu_has_a_call_to_do():
    glances = [flight_recorder.glance(nccl(counters=each)) for each in [(9, -1, 5), (9, -1, 9), (9, 5, 5)]]
    assert list(map(collectives._waits_on_nccl, glances)) == [True, False, False]


def test_the_unfinished_calls_of_a_destroyed_group_do_not_count():
    old = entry("all_reduce", 9, state="scheduled"), entry("all_reduce", 1, state="scheduled", group=("7", ""), id=1)
    assert flight_recorder.trace(nccl(*old, entry("all_reduce", 1, id=2)), GROUPS).wait is None


def test_only_a_call_that_has_started_on_the_gpu_counts_as_waiting():
    counters = [(9, -1, 5), (9, 5, 5), (9, 6, 5)]
    assert [flight_recorder.glance(nccl(counters=each)).nccl_waits for each in counters] == [None, False, True]


def test_a_recorder_that_has_changed_costs_one_warning(monkeypatch, capfd):
    monkeypatch.setattr(flight_recorder, "dumps", lambda: {"gloo": lambda *_: b'{"groups": []}'})
    watcher = collectives.CollectiveWatcher()
    eventually(lambda: "so a hang is told by stacks alone" in capfd.readouterr().err)
    assert (watcher.pulse(), watcher.trace()) == (None, None)


def test_a_call_in_flight_holds_up_only_a_thread_that_computes_nothing_beside_it(lab):
    shares = only(lab.torchrun(source_of("work_beside_gloo"), 2).wait().reports)
    assert shares["no call"] == 0
    assert shares["at work"] < 0.5 < shares["at rest"]

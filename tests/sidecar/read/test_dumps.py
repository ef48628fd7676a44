"""`ranklog why DIR`, on small records of the shape that torch dumps."""

import itertools
import json
import os
import pickle

import pytest

from ranklog import RanklogError
from ranklog_sidecar.read import dumps

GROUPS = {"0": ("default_pg", [0, 1, 2, 3]), "1": ("tp", [0, 1]), "2": ("tp", [2, 3])}
_clock = itertools.count()


def entry(group, name, number, *, p2p=False, state="scheduled"):
    return {
        "pg_id": min(int(group), 1),
        "process_group": (group, GROUPS[group][0]),
        "collective_seq_id": 0 if p2p else number,
        "p2p_seq_id": number if p2p else 0,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": next(_clock),
        "input_sizes": [[4]],
        "input_dtypes": ["Float"],
        "state": state,
        "retired": state == "completed",
        "timeout_ms": 100_000,
        "is_p2p": p2p,
        "frames": [{"name": "step", "filename": "train.py", "line": 7}],
    }


def dump(folder, rank, *entries, world=(8, 8), tp=(20, 20)):
    """The pairs are a group's last call that was enqueued, and that has completed."""
    names = "last_enqueued_collective", "last_completed_collective"
    record = {
        "version": "2.9",
        "pg_config": {
            name: {"name": name, "desc": purpose, "ranks": str(ranks)}
            for name, (purpose, ranks) in GROUPS.items()
            if rank in ranks
        },
        "pg_status": {
            str(id): dict(zip(names, counters, strict=True), last_started_collective=-1)
            for id, counters in enumerate([world, tp])
        },
        "entries": list(entries),
    }
    (folder / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(record, 2))


def test_the_rank_that_never_came_is_named_through_the_command(lab, tmp_path):
    for rank in (0, 1):
        dump(tmp_path, rank, entry("0", "all_reduce", 9), world=(9, 8))
    dump(tmp_path, 2, entry("2", "all_gather", 21), tp=(21, 20))
    dump(tmp_path, 3)
    (tmp_path / "slurm-17").write_text("not a record")
    why = json.loads(lab.read("why", tmp_path, "--json"))
    assert (why["rank"], why["ranks"]) == (3, [3])
    assert why["cause"].startswith("rank 3 never entered all_reduce #9 or all_gather #21 of group tp; ranks 0-2 ")
    assert why["cause"] in lab.read("why", tmp_path)


@pytest.mark.parametrize("later_call", [False, True])
def test_ranks_whose_gpus_have_failed_are_named_though_they_seem_to_wait(tmp_path, later_call):
    for rank, group in ((0, "1"), (2, "2")):
        dump(tmp_path, rank, entry(group, "all_gather", 20), entry("0", "all_reduce", 9), world=(9, 8), tp=(20, 19))
        entries = [entry("0", "all_reduce", 9), entry(group, "all_gather", 21)][: 1 + later_call]
        dump(tmp_path, rank + 1, *entries, world=(9, 8), tp=(20 + later_call, 20))
    why = dumps.explain(tmp_path)
    assert why.ranks == [0, 2]
    assert why.cause.startswith("rank 0 is stuck in all_gather #20 of group tp, which its peers have completed; ")


def test_with_timing_a_gpu_that_hangs_before_the_call_is_named(tmp_path):
    for rank in range(4):
        dump(tmp_path, rank, entry("0", "all_reduce", 9, state="scheduled" if rank == 2 else "started"), world=(9, 8))
    assert dumps.explain(tmp_path).ranks == [2]


def test_what_is_left_of_a_finished_batch_of_sends_is_no_hang(tmp_path):
    for rank in range(4):
        dump(tmp_path, rank, entry("0", f"send {rank}->{rank ^ 1}", 8, p2p=True))
    assert dumps.explain(tmp_path).cause is None


def test_a_rank_that_left_no_dump_is_named(tmp_path):
    for rank in (0, 2, 3):
        dump(tmp_path, rank, entry("0", "all_reduce", 9), world=(9, 8))
    assert dumps.explain(tmp_path).ranks == [1]


class Planted:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_of_a_pickle_runs(tmp_path):
    (tmp_path / "rank_0").write_bytes(pickle.dumps({"entries": [Planted(tmp_path / "made")]}))
    with pytest.raises(RanklogError, match=r"rank_0: it names posix\.mkdir, and only plain data is read"):
        dumps.explain(tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_cut_dump_a_mix_of_jobs_and_an_empty_folder_are_told_as_such(tmp_path):
    with pytest.raises(RanklogError, match="holds no flight record"):
        dumps.explain(tmp_path)
    dump(tmp_path, 0)
    whole = (tmp_path / "nccl_trace_rank_0").read_bytes()
    (tmp_path / "cut_1").write_bytes(whole[:50])
    with pytest.raises(RanklogError, match=r"cannot read the flight record .*cut_1"):
        dumps.explain(tmp_path)
    (tmp_path / "other_0").write_bytes(whole)
    with pytest.raises(RanklogError, match="are both of rank 0"):
        dumps.explain(tmp_path)

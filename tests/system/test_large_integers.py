"""A count of FLOPs passes 64 bits within hours."""

import pytest

import ranklog
from ranklog._contract import integers
from ranklog._contract.protocol import UNDECODABLE

COUNTS = [2**63 - 1, 2**63, 2**64 - 1, 2**64 + 1, 10**24 + 7, -(2**63), -(10**30) - 1, 10**24 + 1]


def test_they_stay_exact_in_each_rank_in_sums_and_in_summaries(lab, wandb):
    script = f"""
        run = ranklog.init(backends=["wandb"])
        run.define_metric("total", reduce="sum")
        run.define_metric("flops", summary="max")
        for step, count in enumerate({COUNTS} * 40):
            run.log({{"flops": count, "total": count + run.rank, "loss": 0.5}}, step=step)
        run.log({{"absurd": 10**301}})
    """
    for job in lab.ranks(script, 2):
        job.wait()
    lab.wait()
    assert [value for _, value in lab.series("job", "flops")] == COUNTS * 40
    assert [value for _, value in lab.series("job", "total")] == [2 * count + 1 for count in COUNTS * 40]
    assert [value for _, value in lab.series("job", "total", "--rank", 1)] == [count + 1 for count in COUNTS * 40]
    shown = lab.show()
    assert (shown["summary"]["flops"], shown["dropped"]) == (10**24 + 7, {"too_large": 2})
    (stored,) = wandb.runs.values()
    assert [row["flops"] for row in stored.history] == pytest.approx(COUNTS * 40, rel=1e-15)  # W&B's service rounds

    lab.serve()
    (run,) = ranklog.runs(address=lab.home.address)
    assert run.summary["total"] == 2 * COUNTS[-1] + 1
    lab.cli("snapshot", "job", "job.ranklog")
    lab.cli("verify", "job")


def test_an_extension_of_another_kind_or_size_is_refused():
    decode = integers.decoder(list[int], 10**30)
    assert decode(integers.encode([1, -(10**30)])) == [1, -(10**30)]
    for damaged in (integers.encode([10**30 + 1]), b"\x91\xd4\x021", b"\x91\xd4\x01x"):
        with pytest.raises(UNDECODABLE):
            decode(damaged)

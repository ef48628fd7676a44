"""The flight records of a large job that hangs."""

from ranklog._contract.vitals import Call, Frame, RankRange, Stack, Trace, Wait
from ranklog_sidecar.model.detect.collectives import Evidence

MAIN = Frame("/job/train.py", 20, "<module>")
LOADING = MAIN, Frame("/job/data.py", 41, "load_batch")
REDUCING = MAIN, Frame("/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", 3000, "all_reduce")


def in_call(wait, calls=None):
    return Evidence("heard", Stack(REDUCING, trace=Trace(calls or {}, wait)))


def hung_mesh(guilty, size=1024, width=8):
    """A step reduces along the row, then along the column, and then over all. One rank never begins it."""
    calls = [Call(number, "all_reduce", "float32[4]", "4 float32") for number in range(37, 42)]
    ranks = {}
    for rank in range(size):
        row, column = divmod(rank, width)
        groups = [
            (f"nccl:row{row}", RankRange(row * width, (row + 1) * width, 1)),
            (f"nccl:column{column}", RankRange(column, size, width)),
            ("nccl:0", RankRange(0, size, 1)),
        ]
        stuck_in = 0 if row == guilty // width else 1
        ended = {name: tuple(calls[1:] if n < stuck_in else calls[:-1]) for n, (name, _) in enumerate(groups)}
        name, span = groups[stuck_in]
        ranks[rank] = in_call(Wait(name, calls[-1], (span,), name[5:]), ended)
        if rank == guilty:
            ranks[rank] = Evidence("heard", Stack(LOADING, trace=Trace(ended)))
    return ranks

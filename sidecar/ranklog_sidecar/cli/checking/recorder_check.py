"""Tries torch's flight recorder on one real collective, for `doctor`."""

import os
import sys

from ranklog._base import RanklogError
from ranklog._vitals import flight_recorder


def try_out() -> str:
    """Say what can be read. Raises RanklogError if hangs would be told by stacks alone."""
    import torch
    import torch.distributed as dist

    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
        try:
            dist.all_reduce(torch.ones(1))
            recorders = flight_recorder.dumps()
            has_counted = flight_recorder.glance(recorders).calls > 0
            trace = flight_recorder.trace(recorders, flight_recorder.members())
        finally:
            dist.destroy_process_group()
    except Exception as error:  # the API is private, and may have changed in any way
        raise RanklogError(f"the flight recorder of torch {torch.__version__} cannot be read ({error!r})") from None
    if "gloo" not in recorders:
        raise RanklogError(f"torch {torch.__version__} has no flight recorder for gloo that ranklog knows")
    if not (has_counted and trace.calls):
        raise RanklogError(f"the flight recorder of torch {torch.__version__} is off; set TORCH_FR_BUFFER_SIZE=2000")
    nccl = "; on NCCL, finding a slow rank needs TORCH_NCCL_ENABLE_TIMING=1" if "nccl" in recorders else ""
    return f"the flight recorder of torch {torch.__version__} can be read{nccl}"

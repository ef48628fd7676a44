"""Tries torch's flight recorder on one real collective, for `doctor`."""

import os
import time

from ranklog._base import RanklogError
from ranklog._vitals import flight_recorder


def try_out(backend: str = "gloo", device: str = "cpu") -> str:
    """Say what can be read. Raises RanklogError if hangs would be told by stacks alone."""
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
        try:
            one = torch.ones(1, device=device)
            dist.all_reduce(one)
            one.item()
            time.sleep(0.3)  # NCCL's watchdog counts ten times a second
            recorders = flight_recorder.dumps()
            has_counted = flight_recorder.glance(recorders).calls > 0
            trace = flight_recorder.trace(recorders, flight_recorder.members())
        finally:
            dist.destroy_process_group()
    except Exception as error:  # the API is private, and may have changed in any way
        raise RanklogError(f"the flight recorder of torch {torch.__version__} cannot be read ({error!r})") from None
    if backend not in recorders:
        raise RanklogError(f"torch {torch.__version__} has no flight recorder for {backend} that ranklog knows")
    if not (has_counted and any(trace.calls.values())) and not trace.wait:
        raise RanklogError(f"the flight recorder of torch {torch.__version__} is off; set TORCH_FR_BUFFER_SIZE=2000")
    if trace.wait:
        raise RanklogError(f"the flight recorder of torch {torch.__version__} shows a finished call as unfinished")
    return f"the flight recorder of torch {torch.__version__} can be read, for {backend}"

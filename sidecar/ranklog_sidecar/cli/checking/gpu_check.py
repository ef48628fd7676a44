"""Tries on the user's own GPUs what only a GPU can show, for `doctor --gpu`. Each check raises RanklogError."""

import contextlib
from collections.abc import Iterator

from ranklog._base import RanklogError, until
from ranklog._capture.gpus import OwnGpus
from ranklog._contract.vitals import Gpu
from ranklog._log.cuda import Transfer

from . import recorder_check


def cuda() -> str:
    with _explained():
        import torch

        if not torch.cuda.is_available():
            raise RanklogError(f"torch {torch.__version__} sees no GPU")
        nccl = ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]
        return f"torch {torch.__version__}, CUDA {torch.version.cuda}, NCCL {nccl}, {torch.cuda.device_count()} GPUs"


def logging() -> str:
    """On each GPU, behind queued work, and with torch set to raise at any wait."""
    with _explained():
        import torch

        for index in range(torch.cuda.device_count()):
            with torch.cuda.device(index):
                loss = torch.full((), 0.5, device="cuda")
                count = torch.full((), 2**40 + 1, device="cuda")
                torch.cuda.set_sync_debug_mode("error")
                try:
                    transfer = Transfer({"loss": loss * 3, "half": loss.half(), "count": count})
                    loss += 1
                finally:
                    torch.cuda.set_sync_debug_mode("default")
            if (found := _result_of(transfer)) != {"loss": 1.5, "half": 0.5, "count": 2**40 + 1}:
                raise RanklogError(f"GPU {index} gave back {found}")
        return "tensors reach the host with their values, and with no wait for the GPU"


def recorder() -> str:
    return recorder_check.try_out("nccl", "cuda")


def own_gpus() -> list[tuple[Gpu, int]]:
    """Those that this process has used, each with the number of its figures."""
    if (gpus := OwnGpus.open()) is None:
        raise RanklogError("NVML cannot be opened; it comes with NVIDIA's driver, and needs nvidia-ml-py")
    figures = gpus.figures()
    if not (states := gpus.states()):
        raise RanklogError("NVML knows none of this process's GPUs")
    return [(gpu, sum(name.startswith(f"gpu.{gpu.index}.") for name in figures)) for gpu in states]


def _result_of(transfer: Transfer) -> object:
    results: list[object] = []

    def has_landed() -> bool:
        results.append(transfer.result())
        return results[-1] is not None

    until(has_landed, 30)
    return results[-1]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RanklogError:
        raise
    except Exception as error:  # the report is for pasting, so it has whatever torch says
        raise RanklogError(f"{type(error).__name__}: {error}") from None

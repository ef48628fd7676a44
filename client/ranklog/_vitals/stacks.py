"""Where the main thread is, as the sender reports it when the daemon sees no progress."""

import linecache
import os
import re
import sys
import threading
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from .._base import processes, suppress
from .._contract.limits import MIB
from .._contract.vitals import MOST_FRAMES, Frame, Stack

STANDARD_LIBRARY = os.path.dirname(os.__file__)
_RANKLOG = os.path.dirname(os.path.dirname(__file__)) + os.sep
_AWAITS_THE_GPU = re.compile(r"\.(item|tolist|cpu|synchronize)\(|\bfloat\(")


def of_main_thread(*, resting: bool) -> Stack:
    main = threading.main_thread()
    innermost = sys._current_frames().get(main.ident or 0)
    frames = [_line(frame) for frame, _ in traceback.walk_stack(innermost)] if innermost else []
    frames.reverse()
    resting = resting or _is_at_a_prompt(frames)
    if len(frames) > MOST_FRAMES:  # under a framework, the user's own code is at either end
        del frames[MOST_FRAMES // 4 : -3 * MOST_FRAMES // 4]
    moved = _traffic()
    return Stack(
        frames=tuple(frames),
        traffic=moved // MIB,
        resting=resting,
        cpu=_cpu(Path("/proc/self")),
        traffic_bytes=moved,
        gpu_work=innermost and _gpu_work(innermost),
        set_up_timeout=innermost and _set_up_timeout(innermost),
    )


def own_line(innermost: FrameType) -> Frame:
    """The last line of the user's own code, or else the very last."""
    for frame, _ in traceback.walk_stack(innermost):
        file = frame.f_code.co_filename
        if not (file.startswith((STANDARD_LIBRARY, _RANKLOG, "<frozen")) or "-packages/" in file):
            return _line(frame)
    return _line(innermost)


def main_thread_sleeps() -> bool:
    """Whether the kernel says so. A thread that only waits for a core does not sleep."""
    _, fields = processes.read_stat(f"self/task/{os.getpid()}")
    return bool(fields) and fields[processes.STATE_COLUMN] == "S"


def _line(frame: FrameType) -> Frame:
    return Frame(_text(frame.f_code.co_filename), frame.f_lineno or 0, _text(frame.f_code.co_name))


def _gpu_work(innermost: FrameType) -> int | None:
    """CUDA spins a core while it waits, so CPU time cannot tell such a wait from work. Allocations can."""
    cuda: Any = sys.modules.get("torch.cuda")
    code = innermost.f_code
    with suppress(AttributeError, RuntimeError):
        line = linecache.getline(code.co_filename, innermost.f_lineno or 0)
        if cuda.is_initialized() and (code.co_name == "synchronize" or _AWAITS_THE_GPU.search(line)):
            devices = range(cuda.device_count())
            return sum(int(cuda.memory_stats(device).get("allocation.all.allocated", 0)) for device in devices)
    return None


def _set_up_timeout(innermost: FrameType) -> float | None:
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_name == "init_process_group" and frame.f_code.co_filename.endswith("distributed_c10d.py"):
            with suppress(AttributeError, KeyError):  # torch has not filled in its default yet
                return float(frame.f_locals["timeout"].total_seconds())
    return None


def _is_at_a_prompt(frames: list[Frame]) -> bool:
    shell = any(part in frame.file for frame in frames for part in ("/ipykernel/", "/IPython/", "/_pyrepl/"))
    return not frames or (shell and not any(frame.function in ("run_code", "runcode") for frame in frames))


def _traffic() -> int:
    """A checkpoint can hold the thread on one line for minutes, but this number grows."""
    # The main thread's id is the process's. Older Pythons leave `native_id` stale after a fork.
    with suppress(OSError, ValueError, LookupError), open(f"/proc/self/task/{os.getpid()}/io") as file:
        counts = dict(line.split(": ") for line in file)
        return int(counts["rchar"]) + int(counts["wchar"])
    return 0


def _cpu(process: Path) -> float:
    """CPU seconds of a process and its descendants, such as loader workers. Lightning's other ranks do not count."""
    seconds = 0.0
    own = f"LOCAL_RANK={os.environ.get('LOCAL_RANK', 0)}".encode()
    with suppress(OSError, ValueError):
        _, fields = processes.read_stat(process.name)
        seconds = sum(map(int, fields[processes.CPU_TICK_COLUMNS])) * processes.CLOCK_TICK
        pids = (pid for file in process.glob("task/*/children") for pid in file.read_text().split())
        for pid in pids:
            child = Path("/proc", pid)
            variables = (child / "environ").read_bytes().split(b"\0")
            if all(each == own for each in variables if each.startswith(b"LOCAL_RANK=")):
                seconds += _cpu(child)
    return seconds


def _text(name: str) -> str:
    return name.encode(errors="replace")[-200:].decode(errors="ignore")

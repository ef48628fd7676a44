"""Where the main thread is, as the sender reports it when the daemon sees no progress."""

import contextlib
import sys
import threading
import traceback

from .._contract.limits import MIB
from .._contract.protocol import MOST_FRAMES, Frame, Stack


def of_main_thread(*, resting: bool) -> Stack:
    main = threading.main_thread()
    innermost = sys._current_frames().get(main.ident or 0)
    frames = [
        Frame(_text(frame.f_code.co_filename), line or 0, _text(frame.f_code.co_name))
        for frame, line in (traceback.walk_stack(innermost) if innermost else ())
    ][::-1]
    resting = resting or _is_at_a_prompt(frames)
    if len(frames) > MOST_FRAMES:  # under a framework, the user's own code is at either end
        del frames[MOST_FRAMES // 4 : -3 * MOST_FRAMES // 4]
    return Stack(tuple(frames), _traffic(main.native_id), resting)


def _is_at_a_prompt(frames: list[Frame]) -> bool:
    shell = any(part in frame.file for frame in frames for part in ("/ipykernel/", "/IPython/", "/_pyrepl/"))
    return not frames or (shell and not any(frame.function in ("run_code", "runcode") for frame in frames))


def _traffic(thread: int | None) -> int:
    """A checkpoint can hold the thread on one line for minutes, but this number grows."""
    with contextlib.suppress(OSError, ValueError, LookupError), open(f"/proc/self/task/{thread}/io") as file:
        counts = dict(line.split(": ") for line in file)
        return (int(counts["rchar"]) + int(counts["wchar"])) // MIB
    return 0


def _text(name: str) -> str:
    return name.encode(errors="replace")[-200:].decode(errors="ignore")

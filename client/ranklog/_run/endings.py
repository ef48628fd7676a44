"""Finds out how this process is ending, with no signal handler."""

import atexit
import builtins
import functools
import gc
import opcode
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from msgspec import structs

from .._base import patches, suppress
from .._base.masking import mask_text
from .._contract.fields import MOST_RANKS
from .._contract.protocol import Ending

_LONGEST_MESSAGE = 12_000
_CHILD_ENTRY = "multiprocessing.process", "_bootstrap"


class _ExitState:
    """What this process has seen of its own end."""

    def __init__(self, on_failure: Callable[[Ending], None], on_exit: Callable[[Ending, BaseException | None], None]):
        self.on_failure = on_failure
        self.on_exit = on_exit
        self.is_early = not _is_in_the_script()
        """Python is still starting, so the script's frame is not known yet."""
        self.entry, self.in_child = (None, False) if self.is_early else _entry_frame()
        self.error: BaseException | None = None
        self.ending: Ending | None = None


_state: _ExitState | None = None
_hooked = False


def after_fork() -> None:
    global _state
    _state = None


def watch(on_failure: Callable[[Ending], None], on_exit: Callable[[Ending, BaseException | None], None]) -> None:
    """Call `on_failure` as soon as an exception is uncaught, and `on_exit` when the process ends."""
    global _state, _hooked
    if _state is not None:
        find_entry()
        return
    _state = _ExitState(on_failure, on_exit)
    if _state.in_child:  # multiprocessing leaves through os._exit, which skips atexit
        from multiprocessing.util import Finalize

        Finalize(None, _at_exit, exitpriority=0)
    if not _hooked:
        _hooked = True
        atexit.register(_at_exit)
        if patches.is_on("exits"):
            _watch_exits()
        if patches.is_on("exit_codes"):
            _watch_exit_codes()


def _is_in_the_script() -> bool:
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = [frame for frame, _ in traceback.walk_stack(main)] if main else []
    return bool(frames) and not any(frame.f_globals.get("__name__") == "site" for frame in frames)


def find_entry() -> bool:
    """For a process that was watched before its script began. False while that has still not begun."""
    seen = _state
    if seen and seen.is_early and _is_in_the_script():
        entry, in_child = _entry_frame()
        if entry and entry.f_globals.get("__name__") in ("__main__", "runpy"):
            seen.entry = entry
            seen.in_child = in_child
            seen.is_early = False
    return not (seen and seen.is_early)


def ending_of(error: BaseException | None) -> Ending:
    now = time.time()
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return Ending("finished", now)
    if not isinstance(error, SystemExit):
        index = getattr(error, "error_index", None)  # torch.multiprocessing's exceptions name the child
        blames = index if isinstance(index, int) and 0 <= index < MOST_RANKS else None
        return Ending("failed", now, 1, _format(error), blames=blames)
    code = (error.code % 256 or 1) if isinstance(error.code, int) else 1
    if error.__context__ is not None:  # as mp.spawn exits after it has caught the real exception
        return Ending("failed", now, code, _format(error.__context__))
    return Ending("failed", now, code, _format(error))


def _format(error: BaseException) -> str:
    text = mask_text("".join(traceback.format_exception(error)).rstrip()).encode(errors="backslashreplace")
    if len(text) > _LONGEST_MESSAGE:
        text = text[: _LONGEST_MESSAGE // 3] + b"\n[...]\n" + text[-2 * _LONGEST_MESSAGE // 3 :]
    return text.decode(errors="ignore")


def _watch_exits() -> None:
    sys.excepthook = functools.partial(_excepthook, sys.excepthook)
    for owner, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(owner, name) and not hasattr(builtins, "get_ipython"):
            setattr(owner, name, _recording(getattr(owner, name)))


def _excepthook(previous: Any, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if _state is not None and not interactive and _has_unwound(_state):
        _state.ending = ending_of(error)
        _state.error = error
        _state.on_failure(_state.ending)
    previous(kind, error, trace)


def _recording(exit: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(exit)
    def recording_exit(*args: Any, **kwargs: Any) -> Any:
        try:
            return exit(*args, **kwargs)
        except SystemExit as error:
            if _state is not None and threading.current_thread() is threading.main_thread():
                _state.ending = _with_stack(ending_of(error), error)
                _state.error = error
                # mp.spawn's own exit is never caught, and its parent may end this process at any moment.
                if sys._getframe(1).f_globals.get("__name__") == "torch.multiprocessing.spawn":
                    _state.on_failure(_state.ending)
            raise

    return recording_exit


def _watch_exit_codes() -> None:
    """Python has no hook for an uncaught SystemExit, but it does read the exception's `code` in order to exit.

    So that attribute gets a getter, which gives the same value. A built-in type takes one only through its dict.
    """
    slot = vars(SystemExit)["code"]

    def code(error: SystemExit) -> Any:
        reader = sys._getframe().f_back
        is_final = reader is None or _place(reader) == _CHILD_ENTRY
        if is_final and _state and _state.error is not error and threading.current_thread() is threading.main_thread():
            _state.ending = ending_of(error)
            _state.error = error
        return slot.__get__(error)

    gc.get_referents(vars(SystemExit))[0]["code"] = property(code, slot.__set__, slot.__delete__, slot.__doc__)
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def _with_stack(ending: Ending, error: SystemExit) -> Ending:
    """The exception has not travelled yet, so its own traceback does not say where it came from."""
    if ending.kind == "finished" or error.__context__ is not None:
        return ending
    stack = "".join(traceback.format_stack(sys._getframe(2), limit=20))
    message = f"Traceback (most recent call last):\n{mask_text(stack)}SystemExit: {mask_text(str(error.code))[:2000]}"
    end = message.encode(errors="replace")[-_LONGEST_MESSAGE:]
    return structs.replace(ending, message=end.decode(errors="ignore"))


def _at_exit() -> None:
    global _state
    seen = _state
    _state = None
    if seen is None:
        return
    # Python 3.12.3 and older run a child's finalizers while its exception is in flight.
    error = sys.exc_info()[1] if seen.in_child else getattr(sys, "last_value", None)
    if (_returned(seen.entry) and not seen.is_early) or hasattr(sys, "ps1"):  # so any sys.exit() on the way was caught
        error = None
        ending = ending_of(None)
    elif seen.ending is not None and (error is None or seen.error is error or not seen.in_child):
        error = seen.error
        ending = seen.ending
    elif error is None and seen.in_child:
        ending = Ending("failed", time.time(), 1, "interrupted: the process's function did not return")
    else:
        ending = ending_of(error)
    seen.on_exit(structs.replace(ending, at_exit=True), error)


def _entry_frame() -> tuple[FrameType | None, bool]:
    """The frame whose return is a clean end: a child's target function, or else the script itself."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    callee = None
    while frame is not None:
        if _place(frame) in (("torch.multiprocessing.spawn", "_wrap"), _CHILD_ENTRY):
            return callee, True
        callee = frame
        frame = frame.f_back
    return callee, False


def _place(frame: FrameType) -> tuple[object, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_name


def _returned(frame: FrameType | None) -> bool:
    with suppress(IndexError):
        return frame is None or "RETURN_" in opcode.opname[frame.f_code.co_code[frame.f_lasti]]
    return False


def _has_unwound(seen: _ExitState) -> bool:
    """Libraries also call sys.excepthook just to print an exception, and then go on."""
    return all(frame is not seen.entry for frame, _ in traceback.walk_stack(sys._getframe()))

"""Keeps the end of what a rank writes to descriptor 2, where NCCL and CUDA say what went wrong before they abort.

A file is read where it lies, after the rank's death. A pipe gets a relay: a small process that passes everything on and
keeps a copy of the end. The rank holds the relay's end of the pipe too, and takes over if the relay dies. A terminal is
left alone.
"""

import os
import re
import stat
import sys
import threading
from pathlib import Path

from .._base import Home, masking, patches, suppress

_RELAY = str(Path(__file__).with_name("stderr_relay.py"))
_MOST_BYTES = 2**18
_LAST_LINES = 10
_TELLING_LINES = 4
_LONGEST_LINE = 600
_OF_A_RANK = re.compile(r"\[rank(\d+)\]:")
_TELLING = re.compile(r"Watchdog caught|CUDA error|NCCL (WARN|error)|Assertion .* failed|what\(\):")
_FILLER = re.compile(r"(\[rank\d+\]: ?)?(frame #\d+: |$)")

_copy: Path | None = None
"""Where this process's relay keeps the end."""


def start_relay(home: Home) -> None:
    global _copy
    with suppress(OSError, RuntimeError):
        mode = os.fstat(2).st_mode
        if _copy or not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)) or not patches.is_on("stderr"):
            return
        import subprocess

        copy = home.prepare().claims / f"stderr-{os.urandom(8).hex()}"
        copy.touch(0o600)
        original = os.dup(2)
        source, sink = os.pipe()
        lifeline, held = os.pipe()
        command = [sys.executable, "-I", "-S", _RELAY, str(copy)]
        code = subprocess.call(command, stdin=source, stdout=original, stderr=held, start_new_session=True)
        os.close(held)
        if code == 0:
            pipes = lifeline, source, original
            threading.Thread(target=_stand_by, args=pipes, name="ranklog-stderr", daemon=True).start()
            os.dup2(sink, 2)
            _copy = copy
        os.close(sink)


def after_fork() -> None:
    """A child that becomes a rank gets a relay of its own, in front of its parent's."""
    global _copy
    _copy = None


def link_into(spool: Path) -> None:
    """For whoever adopts the spool. The link's name says where this attempt's lines begin."""
    with suppress(OSError):
        if _copy:
            os.link(_copy, spool / "stderr.0")
        elif stat.S_ISREG((found := os.fstat(2)).st_mode):
            (spool / f"stderr.{found.st_size}").symlink_to(os.readlink("/proc/self/fd/2"))


def read(spool: Path, rank: int, *, has_crashed: bool) -> str:
    """In a file that all ranks write to, a line that names no rank counts only for one that has crashed."""
    for path in spool.glob("stderr.*"):
        with suppress(OSError, ValueError), path.open("rb") as file:
            file.seek(max(int(path.suffix[1:]), os.fstat(file.fileno()).st_size - _MOST_BYTES))
            lines = file.read(_MOST_BYTES).decode(errors="replace").splitlines()
            takes_unnamed = has_crashed or not path.is_symlink()
            return _brief([line for line in lines if _is_own(line, rank, takes_unnamed=takes_unnamed)])
    return ""


def _is_own(line: str, rank: int, *, takes_unnamed: bool) -> bool:
    named = _OF_A_RANK.match(line)
    return not _FILLER.match(line) and (int(named[1]) == rank if named else takes_unnamed)


def _brief(lines: list[str]) -> str:
    earlier = lines[:-_LAST_LINES]
    last = lines[-_LAST_LINES:]
    telling = [line for line in earlier if _TELLING.search(line)][-_TELLING_LINES:]
    return "\n".join(masking.mask_text(line[: 4 * _LONGEST_LINE])[:_LONGEST_LINE] for line in (*telling, *last))


def _stand_by(lifeline: int, source: int, original: int) -> None:
    """The process's children still write to the pipe, so it goes on being read."""
    with suppress(OSError):
        while os.read(lifeline, 4096):
            pass
        if os.path.sameopenfile(source, 2):
            os.dup2(original, 2)
        with open(original, "wb", closefd=False) as output:
            while data := os.read(source, 2**16):
                output.write(data)
                output.flush()

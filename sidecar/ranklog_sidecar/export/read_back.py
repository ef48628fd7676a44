"""Reads a run back from one backend and compares it with the journal. As an exporter does, it has a process."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec

from ranklog._backends import installed
from ranklog._base import RanklogError
from ranklog._contract import integers
from ranklog._contract.fields import BackendName

from ..backends import BackendError
from ..read.reader import Reader
from ..store import Copy, RunDir
from ..store.progress import Progress
from . import environment
from .comparing import Comparison, by_key, compare_files, compare_values
from .failures import describe_error
from .isolation import import_backend, leave, mask_key
from .targets import target_of

T = TypeVar("T")

_ANSWER = "answer"


class _Request(msgspec.Struct):
    """It goes to the process's standard input, since a key must not be in argv."""

    run: bytes
    is_copy: bool
    backend: BackendName
    key: str | None
    timeout: float


def compare_with(run: RunDir, backend: BackendName, key: str | None, timeout: float) -> Comparison:
    """Raises a RanklogError if the backend cannot be read, or gives nothing for `timeout` seconds."""
    request = _Request(os.fsencode(run.path.resolve()), isinstance(run, Copy), backend, key, timeout)
    with tempfile.TemporaryDirectory(prefix="ranklog-verify-", ignore_cleanup_errors=True) as directory:
        with subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=directory,
            env=environment.for_exporter(Path(directory), installed.get(backend).environment),
            start_new_session=True,  # Ctrl-C is for this process, which then closes the pipe
            bufsize=0,
        ) as process:
            assert process.stdin
            process.stdin.write(msgspec.json.encode(request) + b"\n")
            code = process.wait()
        try:
            answer = integers.decoder(Comparison | str)(Path(directory, _ANSWER).read_bytes())
        except FileNotFoundError:
            cause = f"signal {-code}" if code < 0 else f"code {code}"
            raise RanklogError(f"the process that reads it back ended with {cause}") from None
    if isinstance(answer, str):
        raise RanklogError(answer)
    assert isinstance(answer, Comparison)
    return answer


class _Watch:
    """Ends the process when the backend falls silent, since the SDKs retry for days."""

    def __init__(self, timeout: float, give_up: Callable[[str], NoReturn]) -> None:
        self._heard = time.monotonic()
        self._is_over = threading.Event()
        threading.Thread(target=self._keep, args=(timeout, give_up), daemon=True).start()

    def over(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self._heard = time.monotonic()
            yield item

    def stop(self) -> None:
        self._is_over.set()

    def _keep(self, timeout: float, give_up: Callable[[str], NoReturn]) -> None:
        while not self._is_over.wait(0.2):
            if time.monotonic() - self._heard > timeout:
                give_up(f"it gave no answer for {timeout:g} s")


def main() -> NoReturn:
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=_Request)
    answer_file = Path(_ANSWER).resolve()

    def answer(content: Comparison | str) -> NoReturn:
        answer_file.write_bytes(integers.encode(content))
        leave(0)

    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        answer(_compare(request, give_up=answer))
    except Exception as error:  # whatever an SDK raises is shown to the user
        answer(mask_key(describe_error(error), request.key))


def _compare(request: _Request, give_up: Callable[[str], NoReturn]) -> Comparison:
    run = (Copy if request.is_copy else RunDir)(Path(os.fsdecode(request.run)))
    backend = installed.get(request.backend)
    read_back = import_backend(backend.connection, backend.unused_modules).read_back
    if read_back is None:
        raise BackendError("this backend cannot read a run back")
    with contextlib.closing(run.open()) as journal:
        # The progress comes first and the journal last, so that nothing of a live run looks missing or foreign.
        with journal.transaction():
            state = journal.state()
        before = Progress.load(run, state, request.backend)
        target = target_of(run, journal, before, Path.cwd(), key=request.key, timeout=request.timeout)
        watch = _Watch(request.timeout, give_up)
        reader = read_back(target)
        held_values = by_key(watch.over(reader.values()))
        with journal.transaction():
            stored = journal.files_after(0)
            step_metrics = set(Reader(journal).rules.axes.patterns.values())
        expected_files = list(watch.over(reader.expected_files(stored)))
        held_files = list(watch.over(reader.files()))
        watch.stop()
        expected_values = by_key(reader.expected_values(target.entries()))
        with journal.transaction():
            is_done = before.is_done(journal.state())
    comparison = Comparison()
    compare_values(
        comparison,
        expected=expected_values,
        held=held_values,
        progress=before,
        sampled=reader.sampled,
        step_metrics=step_metrics,
    )
    compare_files(comparison, expected=expected_files, held=held_files, progress=before, is_done=is_done)
    return comparison


def _follow_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    leave(1)


if __name__ == "__main__":
    main()

"""What a rank records unasked: a description of the job, its console, and its node's load."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable

from . import _console, _job, _settings, _values
from ._errors import RanklogError
from ._home import Home
from ._output import Output
from ._records import Console, Job, Record, System, encode
from ._spool import Secrets
from ._system import Sampler
from ._writer import Writer

PARTS = ("command", "host", "git", "packages", "console", "system")


def choose(capture: Iterable[str] | None) -> tuple[str, ...]:
    """Parts to have, or parts with a leading minus to leave out."""
    if capture is None and (capture := _settings.text("RANKLOG_CAPTURE")) is None:
        return PARTS
    names = capture.replace(",", " ").split() if isinstance(capture, str) else list(capture or ())
    if unknown := [name for name in names if str(name).removeprefix("-") not in (*PARTS, "none")]:
        raise RanklogError(f"{unknown[0]!r} is nothing to capture; choose from {', '.join(PARTS)}, or none")
    leaving_out = bool(names) and all(name.startswith("-") for name in names)
    return tuple(part for part in PARTS if (leaving_out or part in names) and f"-{part}" not in names)


class Observer:
    def __init__(self, output: Output, writer: Writer, home: Home, parts: Collection[str], secrets: Secrets) -> None:
        self._output = output
        self._writer = writer
        self._secrets = secrets.texts
        self._sampler = None
        # A spawned child's command line is multiprocessing's, but it restores sys.argv.
        if writer.hello.rank == 0 and (facts := _job.describe(parts, self._secrets)):
            self._write(Job(*output.stamp(), _values.to_setting(facts, _settings.Limits())))
        if "console" in parts:
            _console.listen(self._hear)
        if "system" in parts:
            with contextlib.suppress(OSError):
                self._sampler = Sampler(home.control / "system.lock", writer.hello.run.id, self._sample)

    def stop(self) -> None:
        _console.stop(self._hear)
        if self._sampler:
            self._sampler.stop()

    def _hear(self, line: str, stderr: bool) -> None:
        text = _job.mask_text(line, self._secrets).encode(errors="replace").decode()
        if not self._write(Console(*self._output.stamp(), text, stderr)):
            self._output.count("console_lines", 1)

    def _sample(self, figures: dict[str, float]) -> None:
        if not self._write(System(*self._output.stamp(), figures)):
            self._writer.save_status()  # the serial number that went unused is no loss

    def _write(self, record: Record) -> bool:
        """The second half of a spool is kept for what the user logs."""
        if not self._writer.spool.is_half_full:
            with contextlib.suppress(OSError):
                self._writer.spool.append(encode(record))
                return True
        return False

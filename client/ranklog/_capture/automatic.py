"""Chooses what a rank records unasked, and writes those records."""

import re
from collections.abc import Collection, Iterable

from .._base import Home, RanklogError, env, masking, suppress
from .._base.secret_shapes import KEY_BEGINS
from .._contract import limits
from .._contract.records import Console, Job, Record, System, TimeUse, Training
from .._contract.time_use import Interval
from .._contract.training import Evidence
from .._contract.vitals import Gpu
from .._log import config
from .._log.output import Output
from .._send.writer import Writer
from .._vitals import crashes, native_stderr
from . import console, job
from .system import SystemSampler
from .time_use import sampling
from .training import outlet

KINDS = ("command", "host", "git", "packages", "console", "system", "collectives", "crashes", "training", "time")
_GPU_BUSY = re.compile(r"gpu\.\d+\.percent")
_LINE_OF_KEY = re.compile(r"\s*[A-Za-z0-9+/=]+\s*")


def choose(capture: Iterable[str] | None) -> tuple[str, ...]:
    """Kinds to have, or kinds with a leading minus to leave out."""
    if capture is None and (capture := env.text("RANKLOG_CAPTURE")) is None:
        return KINDS
    names = capture.replace(",", " ").split() if isinstance(capture, str) else list(capture or ())
    if unknown := [name for name in names if str(name).removeprefix("-") not in (*KINDS, "none")]:
        raise RanklogError(f"{unknown[0]!r} is nothing to capture; choose from {', '.join(KINDS)}, or none")
    leaving_out = bool(names) and all(name.startswith("-") for name in names)
    return tuple(kind for kind in KINDS if (leaving_out or kind in names) and f"-{kind}" not in names)


class Capture:
    """Records the chosen kinds for one writer, until it is stopped."""

    def __init__(self, output: Output, writer: Writer, home: Home, kinds: Collection[str]) -> None:
        self._output = output
        self._writer = writer
        self._in_private_key = False
        self._sampler = self._time = None
        # A spawned child's command line is multiprocessing's, but it restores sys.argv.
        if writer.hello.rank == 0 and (facts := job.describe(kinds)):
            self._write(Job(*output.stamp(), config.to_setting(facts, limits.Limits())))
        if "console" in kinds:
            console.listen(self._hear, lambda: writer.work_done)
        if "crashes" in kinds:
            crashes.record_in(writer.spool.crash_path)
            native_stderr.link_into(writer.spool.path)
        writer.vitals.wants_collectives = "collectives" in kinds
        if "training" in kinds:
            outlet.listen(self._tell)
        if "time" in kinds:
            self._time = sampling.StackSampler(self._tell_time)
        if "system" in kinds:
            with suppress(OSError):
                self._sampler = SystemSampler(
                    home.control / "system.lock", writer.hello.run.id, self._sample, self._note_gpus
                )

    def stop(self) -> None:
        console.stop(self._hear)
        outlet.stop(self._tell)
        if self._time:
            self._time.stop()
        if self._sampler:
            self._sampler.stop()

    def _hear(self, line: str, stderr: bool) -> None:
        is_key = self._in_private_key and _LINE_OF_KEY.fullmatch(line) is not None
        self._in_private_key = is_key or KEY_BEGINS.search(line) is not None
        text = masking.MASK if is_key else line.encode(errors="replace").decode()
        if not self._write(Console(*self._output.stamp(), text, stderr)):
            self._output.count("console_lines", 1)

    def _sample(self, figures: dict[str, float]) -> None:
        busy = [percent / 100 for name, percent in figures.items() if _GPU_BUSY.fullmatch(name)]
        if busy and self._time:
            self._time.gpu_busy = min(1.0, sum(busy) / len(busy))
        self._write_or_skip(System(*self._output.stamp(), figures))

    def _tell_time(self, interval: Interval) -> None:
        if not self._writer.work_done:
            self._write_or_skip(TimeUse(*self._output.stamp(), interval))

    def _tell(self, evidence: Evidence) -> bool:
        if self._writer.work_done:
            return False
        self._write_or_skip(Training(*self._output.stamp(), evidence))
        return not self._writer.hello.run.only_watches

    def _note_gpus(self, gpus: tuple[Gpu, ...]) -> None:
        if gpus != self._writer.vitals.gpus:
            self._writer.vitals.gpus = gpus
            self._writer.report_now()

    def _write_or_skip(self, record: Record) -> None:
        if not self._write(record):
            self._writer.save_status()  # the serial number that went unused is no loss

    def _write(self, record: Record) -> bool:
        return self._output.write_unasked(record, self._writer)

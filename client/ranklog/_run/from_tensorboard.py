"""Logs what a script writes to TensorBoard."""

from .._capture import tensorboard
from .._capture.tensorboard import Written
from .access import joined_member, member_of, ref_of
from .handle import Run

_syncing: list[Run] = []
"""The runs that were opened with `sync_tensorboard`, oldest first."""


def sync_to(run: Run) -> None:
    """From now on, and until it is finished, this run alone gets what the script writes."""
    if not _syncing:
        tensorboard.listen(_log_to_newest)
    _syncing[:] = [*filter(_is_open, _syncing), run]


def _log_to_newest(written: Written) -> None:
    if run := next(filter(_is_open, reversed(_syncing)), None):
        log_written(run, written)


def _is_open(run: Run) -> bool:
    member = joined_member(run)
    return member is None or not member.finished


def log_written(run: Run, written: Written) -> None:
    if ref_of(run).disabled or (member := member_of(run)).finished:
        return
    member.speak_up()
    for kind in written.others:
        member.ignore(f"TensorBoard's {kind}")
    if written.hparams:
        run.config.update(written.hparams)
    if written.values:
        run.log(written.values, written.step)

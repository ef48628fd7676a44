"""Logs what a script writes to TensorBoard."""

from .._capture.tensorboard import Written
from .access import member_of, ref_of
from .handle import Run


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

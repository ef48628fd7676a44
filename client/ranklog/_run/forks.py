"""All that a forked child must forget, or remember, of its parent."""

from .._capture import console
from .._capture.time_use import marks
from .._capture.training import outlet
from .._launch import launchers
from .._link import background
from .._spool import reading
from .._vitals import report
from . import endings, registry, termination, watch_run


def reset_in_child() -> None:
    launchers.after_fork(had_run=any(not member.finished for member in registry.members.values()))
    registry.after_fork()
    watch_run.after_fork()
    endings.after_fork()
    termination.after_fork()
    background.after_fork()
    report.after_fork()
    console.listeners.clear()
    outlet.after_fork()
    marks.after_fork()
    reading.owned.clear()  # record locks are not inherited

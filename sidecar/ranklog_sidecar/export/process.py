"""An exporter's process: it connects to one backend, and repeats the exporter's step until the run is delivered."""

import os
import threading
import time
from pathlib import Path
from typing import NoReturn

from ranklog._backends import installed

from ..backends import RejectedError
from ..store.progress import Progress
from . import sdk_processes
from .assigned import LAST_CALL, Assigned, serve
from .child import SEARCHING
from .exporter import Exporter
from .isolation import import_backend
from .targets import target_of


def main() -> NoReturn:
    serve(Progress, _deliver)


def _deliver(assigned: Assigned[Progress]) -> int:
    try:
        _export(assigned)
    except Exception as error:  # whatever an SDK raises is shown to the user, and tried again
        code = assigned.fail(error)
        # With no row left to blame, another try at once would only be refused at once.
        if isinstance(error, RejectedError) and assigned.progress.unexplained <= 2:
            return SEARCHING
        return code
    return 0


def _export(assigned: Assigned[Progress]) -> None:
    assignment = assigned.assignment
    progress = assigned.progress
    heartbeat = assigned.directory / "lock"
    backend = installed.get(assignment.backend)
    os.environ.update(backend.environment)
    work = assigned.directory / "work"
    target = target_of(assigned.run, assigned.journal, progress, work, key=assignment.key, timeout=assignment.timeout)
    connection_name = backend.offline_connection if progress.destination.offline else backend.connection
    connection = import_backend(str(connection_name), backend.unused_modules)(target)
    sdk_processes.remember(assigned.directory)
    os.utime(heartbeat)  # the import is over, and the deadline on calls begins
    exporter = Exporter(
        assigned.run, assigned.journal, connection, progress, assigned.save, assignment.thin_after, mask=assigned.mask
    )
    sdk_processes.remember(assigned.directory)
    try:
        while not assigned.stopping.is_set() and (pause := exporter.step()) is not None:
            _rest(pause, heartbeat, assigned.stopping)
    finally:
        exporter.stop(LAST_CALL - 0.5)


def _rest(pause: float, heartbeat: Path, stopping: threading.Event) -> None:
    """The heartbeat comes from the thread that calls the SDK, so the supervisor sees a call that hangs."""
    deadline = time.monotonic() + pause
    os.utime(heartbeat)
    while (left := deadline - time.monotonic()) > 0 and not stopping.wait(min(left, 0.5)):
        os.utime(heartbeat)


if __name__ == "__main__":
    main()

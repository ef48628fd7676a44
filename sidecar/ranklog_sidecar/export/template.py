"""A process that imports an SDK once, and forks exporters, which then share that memory.

It never sees a key or a run: an exporter reads its assignment from its own pipe, after the fork.
"""

import gc
import os
import select
import socket
import sys

from ranklog._backends import installed
from ranklog._base import suppress

from . import process
from .isolation import import_backend

_LOOK_EVERY = 0.1


def main(name: str) -> None:
    """Each request is a directory to work in, with an input, an output, and a socket for the pid and the exit code."""
    backend = installed.get(name)
    with suppress(Exception):  # each exporter meets it again, and reports it
        import_backend(backend.connection, backend.unused_modules)
    requests = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    reports: dict[int, socket.socket] = {}
    while True:
        if select.select([requests], [], [], _LOOK_EVERY)[0]:
            directory, descriptors, _, _ = socket.recv_fds(requests, 65536, 3)
            if not directory:  # the daemon has gone, or has no more use for it
                os._exit(0)
            _fork(directory, descriptors, requests, reports)
        _report_exits(reports)


def _report_exits(reports: dict[int, socket.socket]) -> None:
    while reports:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return
        if report := reports.pop(pid, None):
            with report, suppress(OSError):
                report.send(b"exit %d" % os.waitstatus_to_exitcode(status))


def _fork(directory: bytes, descriptors: list[int], requests: socket.socket, reports: dict[int, socket.socket]) -> None:
    stdin, output, report = descriptors
    gc.freeze()  # a collection would write to every object, and so copy its page
    try:
        pid = os.fork()
    except OSError:  # only this exporter fails, and the daemon tries again
        os.close(report)
    else:
        if pid == 0:
            for inherited in (requests, *reports.values()):
                inherited.close()
            _become_exporter(directory, stdin, output, report)
        reports[pid] = socket.socket(fileno=report)
    os.close(stdin)
    os.close(output)


def _become_exporter(directory: bytes, stdin: int, output: int, report: int) -> None:
    try:
        os.write(report, b"pid %d" % os.getpid())  # it fails if the daemon has given up waiting
        os.setsid()
        for source, target in ((stdin, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        for descriptor in (stdin, output, report):
            os.close(descriptor)
        os.chdir(directory)
        os.environb[b"HOME"] = directory
        process.main()
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])

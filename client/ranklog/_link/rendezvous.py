"""Lets the nodes of a job share one daemon with no settings.

Rank 0's node hosts the daemon, and posts its address with a token for the one run. Nobody waits
for that: the other nodes spool to a `job://` address, which resolves once a store has the post.
"""

import importlib
import math
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import structs

from .._base import Home, UnreachableError, write_private
from .._contract import protocol
from .transports import Transport, ZmqTransport

SCHEME = "job://"
_SCHEMES = SCHEME, "torchrun://"  # older spools have the second
_PAUSE = 0.1

finders: dict[str, Callable[[], str | None]] = {}
"""How this process looks for the post of each address."""


class DaemonPost(msgspec.Struct, array_like=True):
    """Where a run's daemon is."""

    address: str
    token: str
    run: str | None = None


def is_rendezvous(address: str | None) -> bool:
    return address is not None and address.startswith(_SCHEMES)


def is_resolved(home: Home, address: str) -> bool:
    return _memory(home, address).exists()


def _memory(home: Home, address: str) -> Path:
    return home.claims / f"daemon-{address.partition('://')[2]}"


class Rendezvous:
    """The transport behind a `job://` address. What it learns is kept in the home, for orphans."""

    def __init__(self, home: Home, address: str, timeout: float) -> None:
        importlib.import_module("zmq.utils.monitor")  # now, and not on the sender's thread
        self.address = address
        self._file = _memory(home, address)
        self._find = finders.get(address, lambda: None)
        self._looked = -math.inf
        self._timeout = timeout
        self._inner: Transport | None = None
        self._run: str | None = None

    def exchange(self, frame: bytes) -> bytes:
        if self._inner is None:
            post = self._resolve()
            self._inner = ZmqTransport(post.address, post.token, self._timeout)
            self.address = post.address
            own = getattr(protocol.decode_request(frame), "run", None)
            self._run = post.run if own not in (None, post.run) else None
        return self._inner.exchange(_renamed(frame, self._run) if self._run else frame)

    def close(self) -> None:
        if self._inner:
            self._inner.close()

    def _resolve(self) -> DaemonPost:
        if not self._file.exists():
            posted = None
            if time.monotonic() - self._looked >= _PAUSE:
                posted = self._find()
                self._looked = time.monotonic()
            if posted is None:
                raise UnreachableError(
                    "this node has not found the daemon that rank 0 starts in ranklog.init(). If the nodes do not "
                    "share a home, set RANKLOG_SHARED to a directory that they do share or to none, or set "
                    "RANKLOG_ADDRESS"
                )
            write_private(self._file, posted.encode())
        return msgspec.json.decode(self._file.read_bytes(), type=DaemonPost)


def _renamed(frame: bytes, run: str) -> bytes:
    """The request under another run id, for a node that had to choose an id before it could ask the others."""
    request = protocol.decode_request(frame)
    if isinstance(request, protocol.Batch) and (hello := request.hello):
        request.hello = structs.replace(hello, run=structs.replace(hello.run, id=run, named=False))
    return protocol.encode(structs.replace(request, run=run))

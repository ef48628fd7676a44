"""Lets the nodes of a torchrun job share one daemon with no settings, through torchrun's own store.

Rank 0's node hosts the daemon, and publishes its address with a token for the one run. Nobody waits
for that: the other nodes spool to a `torchrun://` address, which resolves once the store has it.
"""

import datetime
import importlib
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from .._base import Home, RanklogError, UnreachableError, digest, warn_once, write_private
from .._contract.protocol import Grant
from .transports import Transport, ZmqTransport

SCHEME = "torchrun://"

_stores: dict[int, Any] = {}
"""By pid, since a forked child must not use its parent's connection."""


def is_offered() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def is_imported() -> bool:
    """A side thread must leave the import of torch to the script."""
    torch = sys.modules.get("torch")
    return torch is not None and not getattr(torch.__spec__, "_initializing", False)


def agree(key: str, offer: str) -> str:
    """The first offer for a key stands, across nodes and restarts. It is no collective."""
    try:
        return bytes(_store().compare_set(f"ranklog/{key}", "", offer)).decode()
    except (RuntimeError, KeyError, ImportError) as error:
        raise RanklogError(
            f"cannot use torchrun's store to find the other nodes ({error}); set RANKLOG_RUN_ID and RANKLOG_ADDRESS"
        ) from None


def address_for(run: str, node: str) -> str | None:
    """None on the node that hosts the run's daemon."""
    key = f"host/{run}"
    host = agree(key, node) if os.environ.get("GROUP_RANK") == "0" else look_up(key)
    return None if host == node else SCHEME + _place(run)


def publish(run: str, ask: Callable[[str], Grant]) -> threading.Thread:
    """In the background, since the daemon may still be starting. `ask` takes the interface to listen on."""
    place, master = _place(run), os.environ["MASTER_ADDR"]

    def work() -> None:
        try:
            if look_up(place) is None:
                grant = ask("127.0.0.1" if master in ("127.0.0.1", "localhost") else "*")
                agree(place, msgspec.json.encode([f"tcp://{_own_address(master)}:{grant.port}", grant.token]).decode())
        except (RanklogError, OSError) as error:
            warn_once(place, f"the other nodes cannot join this run: {error}")

    thread = threading.Thread(target=work, name="ranklog-publish", daemon=True)
    thread.start()
    return thread


class Rendezvous:
    """The transport behind a `torchrun://` address. What it learns is kept in the home, for orphans."""

    def __init__(self, home: Home, address: str, timeout: float) -> None:
        importlib.import_module("zmq.utils.monitor")  # now, and not on the sender's thread
        self.address = address
        self._place = address.removeprefix(SCHEME)
        self._file: Path = home.claims / f"daemon-{self._place}"
        self._timeout = timeout
        self._inner: Transport | None = None

    def exchange(self, frame: bytes) -> bytes:
        if self._inner is None:
            if not self._file.exists():
                if (published := look_up(self._place) if os.getpid() in _stores else None) is None:
                    raise UnreachableError(
                        "rank 0's node has not published its daemon yet, which it does in ranklog.init()"
                    )
                write_private(self._file, published.encode())
            self.address, token = msgspec.json.decode(self._file.read_bytes(), type=tuple[str, str])
            self._inner = ZmqTransport(self.address, token, self._timeout)
        return self._inner.exchange(frame)

    def close(self) -> None:
        if self._inner:
            self._inner.close()


def _place(run: str) -> str:
    return digest(f"{agree('launch', os.urandom(16).hex())}/{run}".encode()).hex()[:32]


def look_up(key: str) -> str | None:
    try:
        return bytes(_store().get(f"ranklog/{key}")).decode() if _store().check([f"ranklog/{key}"]) else None
    except RuntimeError:  # the store has gone with its node
        return None


def _store() -> Any:
    if os.getpid() not in _stores:
        place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        kind = importlib.import_module("torch.distributed").TCPStore
        _stores[os.getpid()] = kind(*place, is_master=False, timeout=datetime.timedelta(seconds=30))
    return _stores[os.getpid()]


def _own_address(master: str) -> str:
    """This node's address on the network that leads to the master. Connecting a UDP socket sends nothing."""
    family, kind, _, _, target = socket.getaddrinfo(master, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        own = str(probe.getsockname()[0])
    # A node often resolves its own name to loopback, and then the others know it by that name.
    own = master if own.startswith("127.") or own == "::1" else own
    return f"[{own}]" if ":" in own else own

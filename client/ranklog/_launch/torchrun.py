"""torchrun's stores, and which nodes it has in the job now."""

import base64
import datetime
import importlib
import itertools
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base import Home, claims, processes, suppress
from .stores import TorchStore

_DEFAULT_PORT = 29400


class Members(NamedTuple):
    """The agents of this round of an elastic job."""

    own: str
    all: list[str]


def may_grow(agent: processes.Process, variables: Mapping[str, str]) -> bool:
    """Whether `--nnodes` allows more than one node."""
    most = (_option(agent, "nnodes", variables) or "1").rpartition(":")[2]
    return most.isdecimal() and int(most) > 1


def turn_in_worker(agent: processes.Process, home: Home) -> int:
    """A worker may be a shell loop, as with `--no-python`. Its programs that open runs are numbered from 1.

    What such a program starts has the same number, since it helps with the same runs.
    """
    ancestors = itertools.takewhile(lambda process: process.key != agent.key, processes.ancestors())
    family = [processes.current(), *ancestors]
    for process in family:
        if known := claims.look_up(home, ("turn of", process.key)):
            return int(known[0])
    own = [family[0].key]
    worker = family[-1].key
    turn = next(number for number in itertools.count(1) if claims.agree(home, ("turn", worker, number), own) == own)
    return int(claims.agree(home, ("turn of", *own), [turn])[0])


def is_imported() -> bool:
    """A side thread must leave the import of torch to the script."""
    torch = sys.modules.get("torch")
    return torch is not None and not getattr(torch.__spec__, "_initializing", False)


def connect(agent: processes.Process) -> tuple[TorchStore, Members | None] | None:
    """The rendezvous's own store lasts for the whole job. The workers' goes when rank 0 moves to another node."""
    endpoint = re.fullmatch(r"\[?([^/]+?)\]?(?::([1-9]\d*))?", _option(agent, "rdzv_endpoint") or "")
    if endpoint and _option(agent, "rdzv_backend") == "c10d":
        id = os.environ["TORCHELASTIC_RUN_ID"]
        if (store := _open(endpoint[1], int(endpoint[2] or _DEFAULT_PORT))) is not None:
            return TorchStore("torchrun's rendezvous", store, f"ranklog/{id}"), _members(store, id)
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return None
    store = _open(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    return None if store is None else (TorchStore("torchrun's store", store), None)


def _open(host: str, port: int) -> Any:
    kind = importlib.import_module("torch.distributed").TCPStore
    try:
        return kind(host, port, is_master=False, timeout=datetime.timedelta(seconds=30))
    except RuntimeError:
        return None


def _members(store: Any, id: str) -> Members | None:
    """From the private state that every agent unpickles too. None if it has another form, or a round is forming."""
    import pickle

    with suppress(Exception):
        key = f"torch.rendezvous.{id}"
        state = pickle.loads(base64.b64decode(store.get(key))) if store.check([key]) else None
        agents = {rank: repr(node) for node, rank in state.participants.items()} if state and state.complete else {}
        return Members(agents[int(os.environ["GROUP_RANK"])], list(agents.values()))
    return None


def _option(agent: processes.Process, name: str, variables: Mapping[str, str] = os.environ) -> str | None:
    """The first, since the script's own arguments come later."""
    found = re.search(rf" --{name.replace('_', '[-_]')}[= ](\S+)", agent.command())
    return found[1] if found else variables.get(f"PET_{name.upper()}")

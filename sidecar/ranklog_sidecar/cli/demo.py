"""`demo`: real DDP training on real data."""

import importlib.util
import json
import os
import socket
import sys
from typing import Annotated

import typer

from ranklog._backends import choice, installed
from ranklog._base import RanklogError, env

from .console import out, print_table, tell
from .launch import supervise
from .show import print_detail
from .source import Source
from .waiting import wait_for


def demo(
    ranks: Annotated[int, typer.Option(min=1, max=16, help="How many processes train.")] = 2,
    epochs: Annotated[int, typer.Option(min=1, help="How long they train.")] = 15,
) -> None:
    """Train a small network on scikit-learn's digits under torchrun, and show the one run.

    A vendor whose key is set gets the run online, and any other offline.
    """
    if missing := [name for name in ("torch", "sklearn") if importlib.util.find_spec(name) is None]:
        raise RanklogError(f"the demo needs {' and '.join(missing)}: pip install torch scikit-learn")
    source = Source()
    id = f"demo-{os.urandom(3).hex()}"
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "RANKLOG_RUN_ID": id, env.SUPERVISED: "1"}
    if sys.platform == "linux":
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
    found = choice.find(env.text("RANKLOG_BACKENDS") or list(installed.AUTOMATIC), None)
    keyless = [name for name in found.destinations if installed.get(name).key_variable and name not in found.keys]
    backends = {name: {"mode": "offline"} if name in keyless else {} for name in found.destinations}
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
    script = ["-m", f"{__package__}.digits", str(epochs), json.dumps(backends)]
    code = supervise([*torchrun, *rendezvous, *script], environment)
    if code:
        raise typer.Exit(code)

    delivered = wait_for(source, lambda: [id], env.exit_wait())
    out.print()
    print_detail(source.detail(id))
    out.print()
    columns = [
        {row.step: row.value for row in source.history(id, "val/accuracy", rank)} for rank in (None, *range(ranks))
    ]
    headers = ["step", "val/accuracy", *(f"rank {rank}" for rank in range(ranks))]
    print_table(headers, ([step, *(column[step] for column in columns)] for step in list(columns[0])[-5:]))
    tell(f"to see more: ranklog history {id} --key train/loss --rank {ranks - 1}, or ranklog ui {id}")
    if not delivered:
        raise typer.Exit(1)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])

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

from ..console import out, tell
from ..delivering.waiting import wait_for
from ..reading.show import print_detail
from ..source import Source
from ..tables import print_table
from .launch import as_in_a_shell, supervise


def demo(
    ranks: Annotated[int, typer.Option(min=1, max=16, help="How many processes train.")] = 2,
    epochs: Annotated[int, typer.Option(min=1, help="How long they train.")] = 15,
    sweep: Annotated[bool, typer.Option("--sweep", help="Try a dozen settings, for the web page to compare.")] = False,
) -> None:
    """Train a small network on scikit-learn's digits under torchrun, and show the one run.

    A vendor whose key is set gets the run online, and any other offline.
    A sweep goes only to the backends that RANKLOG_BACKENDS names.
    """
    if missing := [name for name in ("torch", "sklearn") if importlib.util.find_spec(name) is None]:
        raise RanklogError(f"the demo needs {' and '.join(missing)}: pip install torch scikit-learn")
    source = Source()
    id = f"demo-{os.urandom(3).hex()}"
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "RANKLOG_RUN_ID": id, env.SUPERVISED: f"{id}-job"}
    environment["PYTHONSAFEPATH"] = "1"  # or a file in the working directory could shadow a module
    if sys.platform == "linux":
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
    found = choice.find(env.text("RANKLOG_BACKENDS") or ([] if sweep else list(installed.AUTOMATIC)), None)
    keyless = [name for name in found.destinations if installed.get(name).key_variable and name not in found.keys]
    backends = {name: {"mode": "offline"} if name in keyless else {} for name in found.destinations}
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
    script = ["-m", f"{__package__}.digits", str(epochs), json.dumps(backends), json.dumps(sweep)]
    code = supervise([*torchrun, *rendezvous, *script], environment)
    if code:
        raise typer.Exit(as_in_a_shell(code))

    references = source.references(f"{id}-job")
    delivered = wait_for(source, lambda: references, env.exit_wait())
    out.print()
    if sweep:
        _print_sweep(source, references)
    else:
        _print_run(source, id, ranks)
    if not delivered:
        raise typer.Exit(1)


def _print_sweep(source: Source, references: list[str]) -> None:
    runs = sorted(map(source.detail, references), key=lambda run: -run.summary["val/accuracy"])
    settings = ("optimizer", "lr", "width")
    results = ("val/accuracy", "val/loss")
    rows = ([run.name, *map(run.config.get, settings), *map(run.summary.get, results)] for run in runs)
    print_table(("run", *settings, *results), rows)
    tell("to compare them: run `ranklog ui`, tick the box above the table, and press Compare")


def _print_run(source: Source, id: str, ranks: int) -> None:
    print_detail(source.detail(id))
    out.print()
    columns = [
        {row.step: row.value for row in source.history(id, "val/accuracy", rank)} for rank in (None, *range(ranks))
    ]
    headers = ["step", "val/accuracy", *(f"rank {rank}" for rank in range(ranks))]
    print_table(headers, ([step, *(column[step] for column in columns)] for step in list(columns[0])[-5:]))
    tell(f"to see more: ranklog history {id} --key train/loss --rank {ranks - 1}, or ranklog ui {id}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])

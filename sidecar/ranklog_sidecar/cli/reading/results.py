"""`logs`, `download` and `diff`: what a run has left."""

import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from ranklog._base import as_text, suppress
from ranklog._base.nesting import dotted
from ranklog._contract.fields import MOST_RANKS
from ranklog._contract.queries import ReadLogs
from ranklog._contract.views import LogPage, RunDetail
from ranklog._link import downloads

from ..console import JsonOption, bytes_bar, print_json, safe, tell
from ..source import RunArgument, RunOrFile, Source
from ..tables import print_table

_PAUSE = 0.5
_FACTS = "command", "git_commit", "python"


def logs(
    run: RunOrFile,
    rank: Annotated[int | None, typer.Option(min=0, max=MOST_RANKS - 1, help="Only this rank's lines.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run has ended.")] = False,
) -> None:
    """Print what the ranks printed."""
    source, run = Source.holding(run)
    after = count = 0
    with suppress(KeyboardInterrupt):
        while True:
            page = source.ask(ReadLogs(run, rank, after), LogPage)
            for line in page.lines:
                print((f"[rank {line.rank}] " if rank is None else "") + safe(line.text.expandtabs()))
            sys.stdout.flush()
            if page.after == after:
                if page.is_over or not follow:
                    break
                time.sleep(_PAUSE)
            after = page.after
            count = count + len(page.lines)
    if not count:
        tell(f"{'the run' if rank is None else f'rank {rank}'} has no console lines")


def download(
    run: RunArgument,
    name: Annotated[
        str, typer.Argument(help="A file, a directory of files or an artifact.", parser=as_text, metavar="NAME")
    ],
    to: Annotated[Path, typer.Option(help="The directory to save it in.")] = Path(),
    version: Annotated[str | None, typer.Option(help="A number or an alias. Default: the newest.")] = None,
) -> None:
    """Save a run's file or artifact, and print where it is."""
    wanted = f"v{version}" if version and version.isdecimal() else version
    with bytes_bar(name) as advance:
        saved = downloads.save(Source().collect_orphans().ask, run, name, to, wanted, advance)
    print(safe(str(saved)))


def diff(first: RunOrFile, second: RunOrFile, json: JsonOption = False) -> None:
    """Show how two runs differ in their config, their summary and their code."""
    one, other = (source.detail(run) for source, run in map(Source.holding, (first, second)))
    ours = _facts(one)
    theirs = _facts(other)
    names = [name for name in {**ours, **theirs} if repr(ours.get(name)) != repr(theirs.get(name))]
    names.sort(key=lambda name: (name.startswith("summary."), name))
    if json:
        print_json({name: [ours.get(name), theirs.get(name)] for name in names})
    elif names:
        headers = (one.name, other.name) if one.name != other.name else (one.id, other.id)
        print_table(("", *headers), ((name, ours.get(name), theirs.get(name)) for name in names))
    else:
        tell("they do not differ")


def _facts(run: RunDetail) -> dict[str, Any]:
    facts = {name: run.environment.get(name) for name in _FACTS} | {"state": run.state, "ranks": run.world_size}
    command = facts["command"]
    if isinstance(command, list):
        facts["command"] = shlex.join(map(str, command))
    return facts | dict(dotted(run.config, "config.")) | dict(dotted(run.summary, "summary."))

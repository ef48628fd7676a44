"""`gc`: frees the disk of runs that are safe elsewhere."""

import sys
import time
from collections import Counter
from typing import Annotated

import typer

from ...store import retention
from ...store.retention import Freed
from ..console import safe, tell
from ..source import Source


def gc(
    older_than: Annotated[float, typer.Option(min=0, metavar="DAYS", help="Keep runs that changed since.")] = 0,
    local: Annotated[bool, typer.Option("--local", help="Also delete ended runs whose only copy is here.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
) -> None:
    """Delete the runs that every backend has whole. Undelivered runs always stay."""
    source = Source()
    source.require_local("gc")
    source.collect_orphans()
    home = source.link.home
    before = time.time() - older_than * 86400
    agreed = None
    if not (yes or dry_run) and sys.stdin.isatty() and sys.stderr.isatty():
        agreed, _ = retention.collect(home, before, local=local, dry_run=True)
        if agreed and not _ask(agreed):
            raise typer.Exit(1)
    freed, kept = retention.collect(home, before, local=local, dry_run=dry_run, only=agreed)
    for run in freed:
        print(safe(run.id))
    tell(f"{'would free' if dry_run else 'freed'} {_total(freed)}")
    _print_kept(kept)


def _ask(runs: list[Freed]) -> bool:
    for run in runs:
        warning = "; this is its only whole copy" if run.is_only_copy else ""
        typer.echo(safe(f"{run.name} ({run.id}) of {run.project}, {run.size / 2**20:.1f} MiB{warning}"), err=True)
    return typer.confirm(f"Delete {_total(runs)}? Each rank's own values go too, which no backend has.", err=True)


def _total(runs: list[Freed]) -> str:
    count = "1 run" if len(runs) == 1 else f"{len(runs)} runs"
    return f"{count} ({sum(run.size for run in runs) / 2**20:.1f} MiB)"


def _print_kept(kept: Counter[str]) -> None:
    for reason, count in kept.items():
        tell(f"kept {count}: {reason}")

"""`edit`, `rm` and `share`."""

from typing import Annotated

import typer

from ranklog._base import RanklogError, as_text
from ranklog._contract.protocol import Edit, Remove, Share

from ..console import safe, tell
from ..source import RunArgument, Source, reference_of


def edit(
    run: RunArgument,
    name: Annotated[str | None, typer.Option(help="A new name.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Add this tag. Repeatable.")] = None,
    untag: Annotated[list[str] | None, typer.Option(help="Remove this tag. Repeatable.")] = None,
    notes: Annotated[str | None, typer.Option(help="New notes.")] = None,
) -> None:
    """Change a run's name, tags or notes."""
    if (name, notes) == (None, None) and not (tag or untag):
        raise RanklogError("say what to change, with --name, --tag, --untag or --notes")
    name = name and as_text(name)
    notes = notes and as_text(notes)
    if name is not None and not (0 < len(name) <= 256 and name.isprintable()):
        raise RanklogError("--name must be 1 to 256 printable characters")
    if not all(0 < len(each.strip()) <= 256 for each in tag or ()):
        raise RanklogError("--tag must be 1 to 256 characters")
    source = Source().collect_orphans()
    found = source.detail(run)
    removed = set(map(as_text, untag or ()))
    if absent := removed - set(found.tags):
        raise RanklogError(f"the run has no tag {min(absent)!r}")
    tags = tuple(each for each in dict.fromkeys([*found.tags, *map(as_text, tag or ())]) if each not in removed)
    source.link.ask(Edit(reference_of(found), name, tags if tag or untag else None, notes), bool)


def rm(run: RunArgument, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Delete a run that has ended, with its files. What its backends have stays there."""
    source = Source().collect_orphans()
    found = source.detail(run)
    if found.state == "running" and not found.snapshot:
        raise RanklogError(f"{found.name} is live; end its job first")
    if found.undelivered:
        tell(f"it is not delivered to {' and '.join(found.undelivered)} yet")
    for shortfall in found.shortfalls:
        tell(shortfall)
    if not yes and not typer.confirm(safe(f"Delete {found.name} ({found.id}) of {found.project}?"), err=True):
        raise typer.Exit(1)
    source.link.ask(Remove(reference_of(found)), bool)
    tell(f"deleted {found.id}")


def share(
    project: Annotated[
        str | None, typer.Argument(help="One of your projects.", parser=as_text, metavar="PROJECT")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Make it private again.")] = False,
) -> None:
    """Let every account of the daemon read a project's runs. It prints the projects that you share."""
    if undo and project is None:
        raise RanklogError("say which project to make private")
    shared = Source().collect_orphans().link.ask(Share(project, not undo), list[str])
    for name in shared:
        print(safe(name))
    if not shared:
        tell("you share no project")

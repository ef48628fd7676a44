"""`user add`, `list`, `remove` and `set-key`: the accounts of a shared daemon."""

import getpass
import sys
import time
from typing import Annotated

import typer

from ranklog._backends import installed
from ranklog._base import Home, RanklogError, decode, unquote

from ...store import Accounts, VendorKey
from ..console import tell
from ..tables import print_table

app = typer.Typer(no_args_is_help=True, help="Manage the accounts that may use the TCP listeners.")


@app.command()
def add(
    name: str,
    admin: Annotated[bool, typer.Option("--admin", help="Let it see every user's runs.")] = False,
    with_runs: Annotated[
        bool, typer.Option("--with-runs", help="Give it the runs of a removed account of this name.")
    ] = False,
) -> None:
    """Make an account and print its token."""
    print(Accounts(Home.find()).add(name, admin=admin, with_runs=with_runs))
    tell(f"that is {name}'s RANKLOG_TOKEN; it is not stored and cannot be shown again")


@app.command("list")
def list_users() -> None:
    """List the accounts."""
    rows = [
        (
            name,
            "admin" if account.admin else "user",
            ", ".join(account.keys) or None,
            time.strftime("%Y-%m-%d", time.localtime(account.created)),
        )
        for name, account in sorted(Accounts(Home.find()).all().items())
    ]
    if rows:
        print_table(("name", "role", "keys", "created"), rows)
    else:
        tell("there are no accounts; make one with `ranklog user add NAME`")


@app.command("set-key")
def set_key(
    name: str,
    backend: str,
    url: Annotated[
        str | None, typer.Option(help="The key's server. Default: the daemon's own setting, or the cloud.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the stored key.")] = False,
) -> None:
    """Store a user's vendor key, read from standard input, for the jobs that bring none."""
    stored = None
    if not clear:
        try:
            installed.get(backend)
        except RanklogError as error:
            raise typer.BadParameter(str(error)) from None
        key = unquote(getpass.getpass("Key: ") if sys.stdin.isatty() else decode(sys.stdin.buffer.read()))
        if len(key.split()) != 1 or not (key.isascii() and key.isprintable()):
            raise RanklogError("standard input must hold the key and nothing else")
        stored = VendorKey(key, url)
    Accounts(Home.find()).set_key(name, backend, stored)
    tell(f"{'removed' if clear else 'stored'} {name}'s {backend} key")


@app.command()
def remove(name: str) -> None:
    """End an account's access and its shares at once. Its runs stay."""
    Accounts(Home.find()).remove(name)
    tell(f"removed {name}")

"""`user add`, `list` and `remove`."""

from __future__ import annotations

import time
from typing import Annotated

import typer

from ranklog._home import Home

from ..accounts import Accounts
from .console import print_table, tell

app = typer.Typer(no_args_is_help=True, help="Manage the accounts that may use the TCP listeners.")


@app.command()
def add(
    name: str, admin: Annotated[bool, typer.Option("--admin", help="Let it see every user's runs.")] = False
) -> None:
    """Make an account and print its token."""
    print(Accounts(Home.find()).add(name, admin=admin))
    tell(f"that is {name}'s RANKLOG_TOKEN; it is not stored and cannot be shown again")


@app.command("list")
def list_users() -> None:
    """List the accounts."""
    rows = [
        (name, "admin" if account.admin else "user", time.strftime("%Y-%m-%d", time.localtime(account.created)))
        for name, account in sorted(Accounts(Home.find()).all().items())
    ]
    if rows:
        print_table(("name", "role", "created"), rows)
    else:
        tell("there are no accounts; make one with `ranklog user add NAME`")


@app.command()
def remove(name: str) -> None:
    """End an account's access at once. Its runs stay."""
    Accounts(Home.find()).remove(name)
    tell(f"removed {name}")

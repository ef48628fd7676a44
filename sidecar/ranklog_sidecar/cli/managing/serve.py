"""`serve` and `stop`: the daemon, started and ended by hand."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ranklog._backends import choice
from ranklog._base import Home, write_private

from ...serve import lockfile
from ...store import Accounts, VendorKey
from ..console import tell


def serve(
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Also listen for HTTP.")] = None,
    zmq: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Also listen for ZeroMQ, with CURVE.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    allow_plain_http: Annotated[
        bool, typer.Option("--allow-plain-http", help="Let --http listen beyond loopback, unencrypted.")
    ] = False,
    config: Annotated[Path | None, typer.Option(help="A TOML file. Default: ranklog.toml in the home.")] = None,
) -> None:
    """Run the daemon in the foreground. It always listens on its home's private socket."""
    # Here, so that the other commands start without the daemon's code.
    from ... import settings
    from ...serve import daemon
    from ...serve.listeners import opening

    home = Home.find()
    chosen = settings.load(
        home, config, http=http, zmq=zmq, tls_cert=tls_cert, tls_key=tls_key, allow_plain_http=allow_plain_http
    )
    for message in settings.unknown_variables(os.environ):
        tell(message)
    opening.check(chosen)
    if chosen.first_user:
        _set_up_first_user(home, chosen.first_user, chosen.first_token_file or home.path / "first-token")
    daemon.serve(home, chosen, private=False)


def stop() -> None:
    """Stop this home's daemon. What is undelivered is sent at its next start."""
    tell("the daemon has stopped" if lockfile.stop(Home.find()) else "no daemon is running")


def _set_up_first_user(home: Home, name: str, token_file: Path) -> None:
    """For a container's first start. The token goes to a file, since logs are widely readable."""
    accounts = Accounts(home.prepare())
    if accounts.stamp() is None:
        token_file.parent.mkdir(parents=True, exist_ok=True)
        token = accounts.new_token()
        write_private(token_file, f"{token}\n".encode(), durable=True)  # first, so that no account is without it
        accounts.add(name, admin=True, token=token, with_runs=True)
    if name not in accounts.all():
        return
    if token_file.exists():
        tell(f"{name}'s token is in {token_file}. Under compose: docker compose exec sidecar cat {token_file}")
    for backend, key in choice.find(None, "online").keys.items():
        accounts.set_key(name, backend, VendorKey(key))

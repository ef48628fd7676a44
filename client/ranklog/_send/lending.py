"""Waits until the run has let go of the user's own files, which were lent to it for lack of room for a copy."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .._base import RanklogError, env
from .._contract.queries import ShowLoan
from .._contract.views import Receipt
from .._link.link import Link

_SLOWEST = 10_000_000  # bytes a second; no backend tells how far an upload has come


def wait(link: Link, run: str, lent: Mapping[str, Path], size: int, trouble: Callable[[], str | None]) -> Receipt:
    """For as long as the upload goes on, and for RANKLOG_EXIT_WAIT while the daemon or a backend is in `trouble`."""

    def look() -> Receipt:
        if any(map(os.path.lexists, lent.values())):
            return Receipt(trouble=trouble())
        try:
            return link.ask(ShowLoan(run, list(lent)), Receipt)
        except (RanklogError, OSError) as error:
            return Receipt(trouble=str(error))

    began = well_at = time.monotonic()
    while not (receipt := look()).is_settled:
        now = time.monotonic()
        if receipt.trouble is None and now - began > size / _SLOWEST:
            receipt.trouble = "the upload is slow"
        if receipt.trouble is None:
            well_at = now
        elif now - well_at >= env.exit_wait():
            break
        time.sleep(min(0.02 + (now - began) / 10, 1.0))
    return receipt

"""Waits until the run has let go of the user's own files, which were lent to it for lack of room for a copy."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from .._base import RanklogError
from .._contract.queries import ShowLoan
from .._contract.views import Receipt
from .._link import receipts
from .._link.link import Link

_SLOWEST = 10_000_000  # bytes a second; no backend tells how far an upload has come


def wait(link: Link, run: str, lent: Mapping[str, Path], size: int, trouble: Callable[[], str | None]) -> Receipt:
    """`trouble` is the sender's, which counts until the daemon has taken the files."""

    def look() -> Receipt:
        if any(map(os.path.lexists, lent.values())):
            return Receipt(trouble=trouble())
        try:
            return link.ask(ShowLoan(run, list(lent)), Receipt)
        except (RanklogError, OSError) as error:
            return Receipt(trouble=str(error))

    def look_with_patience(waited: float) -> Receipt:
        receipt = look()
        if not receipt.is_settled and receipt.trouble is None and waited > size / _SLOWEST:
            receipt.trouble = "the upload is slow"
        return receipt

    return receipts.wait(look_with_patience)

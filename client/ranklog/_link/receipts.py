"""Waits for an upload, as a script does for an artifact, or for files that it has lent."""

import time
from collections.abc import Callable

from .._base import env
from .._contract.views import Receipt


def wait(look: Callable[[float], Receipt]) -> Receipt:
    """Wait for as long as the upload goes on, and for RANKLOG_EXIT_WAIT while it is in trouble.

    `look` is told the seconds waited so far. The last receipt is returned, settled or not.
    """
    began = well_at = time.monotonic()
    while not (receipt := look(time.monotonic() - began)).is_settled:
        now = time.monotonic()
        if receipt.trouble is None:
            well_at = now
        elif now - well_at >= env.exit_wait():
            break
        time.sleep(min(0.02 + (now - began) / 10, 1.0))
    return receipt

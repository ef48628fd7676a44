"""One folder for each backend that ships, and the public interface for those that do not."""

from ..store.journal import Entry
from .interface import (
    AlertMessage,
    BackendError,
    BusyError,
    Connection,
    Description,
    Outcome,
    RejectedError,
    StuckError,
    Target,
)

__all__ = [
    "AlertMessage", "BackendError", "BusyError", "Connection", "Description", "Entry", "Outcome", "RejectedError",
    "StuckError", "Target",
]  # fmt: skip

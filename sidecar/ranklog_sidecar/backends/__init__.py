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
from .reading import MEDIA, ReadBack, Value

__all__ = [
    "MEDIA", "AlertMessage", "BackendError", "BusyError", "Connection", "Description", "Entry", "Outcome", "ReadBack",
    "RejectedError", "StuckError", "Target", "Value",
]  # fmt: skip

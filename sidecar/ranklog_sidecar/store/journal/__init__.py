"""One run's SQLite file. All SQL lives here; docs/formats.md describes the tables."""

from .changes import ChangeLog, Changes
from .contents import (
    FIRST_STEP,
    LAST_STEP,
    Entry,
    Observation,
    OpenStep,
    Series,
    StoredFiles,
    WaitingCalls,
    wide,
)
from .errors import DamageError, JournalError
from .file import sync_to_disk
from .queries import Journal
from .state import Ancestor, RunState

"""Masks the text in a record, on its way to the spool. What has a longest length is cut after that."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from .._base.masking import mask_settings, mask_text
from .._contract.records import Config, Console, Details, Files, Job, Summary, UserAlert

_LONGEST_LABEL = 1024
_LONGEST_TEXT = 16_384
_LONGEST_LINE = 10_000


def _settings(record: Config | Summary | Details) -> Any:
    return structs.replace(record, data=mask_settings(record.data))


def _job(record: Job) -> Job:
    """The packages stay as they are. They are the names of folders that pip has made, and there are hundreds."""
    others = {name: fact for name, fact in record.data.items() if name != "packages"}
    return structs.replace(record, data=record.data | mask_settings(others))


def _console(record: Console) -> Console:
    return structs.replace(record, text=mask_text(record.text)[:_LONGEST_LINE])


def _files(record: Files) -> Files:
    description = record.description and mask_text(record.description)[:_LONGEST_TEXT]
    return structs.replace(record, metadata=mask_settings(record.metadata), description=description)


def _alert(record: UserAlert) -> UserAlert:
    title = mask_text(record.title)
    text = mask_text(record.text)
    return structs.replace(record, title=title[:_LONGEST_LABEL], text=text[:_LONGEST_TEXT])


MASKERS: dict[type, Callable[[Any], Any]] = {
    Config: _settings,
    Summary: _settings,
    Details: _settings,
    Job: _job,
    Console: _console,
    Files: _files,
    UserAlert: _alert,
}
"""Logged strings and media are masked as they are converted, so that numbers pay nothing, and labels in the handle."""

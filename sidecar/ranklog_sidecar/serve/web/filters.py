"""The table's filters on what is no plain number or text: tags, durations and dates."""

import datetime
import re
from collections.abc import Callable, Sequence

from ranklog._base import RefusedError

from ...model.selecting import Filter

_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_LENGTHS = {len("2026-01-31"): 86_400, len("2026-01-31 12:00"): 60}
"""A date stands for its whole day, and a time for its minute."""


def on_tags(test: Filter) -> Callable[[Sequence[str]], bool]:
    if test.sign not in ("=", "==", "!="):
        raise RefusedError(f"A run has a tag or not, so write tag={test.wanted} or tag!={test.wanted}.")
    return lambda tags: (test.wanted in tags or test.unquoted in tags) == (test.sign != "!=")


def on_duration(test: Filter) -> Callable[[float | None], bool]:
    found = re.fullmatch(r"(\d+\.?\d*) ?([a-z]*)", test.unquoted.lower())
    if found is None or found[2] not in _UNITS:
        raise RefusedError(f"{test.wanted!r} is no duration. Write it as 90s, 5min, 2h or 1d.")
    return test._replace(wanted=str(float(found[1]) * _UNITS[found[2]])).passes


def on_time(test: Filter, offset: int) -> Callable[[float | None], bool]:
    """`offset` is that of the viewer's clock from UTC, in minutes."""
    try:
        given = datetime.datetime.fromisoformat(test.unquoted)
        start = given.replace(tzinfo=given.tzinfo or datetime.timezone.utc).timestamp()
    except ValueError:
        raise RefusedError(f"{test.wanted!r} is no date. Write it as 2026-01-31 or 2026-01-31 12:00.") from None
    start -= 0 if given.tzinfo else 60 * offset
    length = _LENGTHS.get(len(test.unquoted), 1)
    compared = test._replace(wanted="0")
    return lambda moment: moment is not None and compared.passes((moment - start) // length)

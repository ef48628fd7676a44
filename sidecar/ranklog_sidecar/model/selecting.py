"""Keys, filters such as `lr=0.1`, and the order of values, for the terminal's list of runs and the page's. No I/O."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

from ranklog._base.errors import RefusedError
from ranklog._contract.records import Aggregate

from .jsonable import to_json

LONGEST_FILTER = 2048

_SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le, ">=": operator.ge, "!=": operator.ne, "==": operator.eq,
    "=": operator.eq, "<": operator.lt, ">": operator.gt,
}  # fmt: skip
_SIGN = re.compile("|".join(_SIGNS))
_AGGREGATES = get_args(Aggregate)
_DIGITS = re.compile("[0-9]{1,20}")


class Filter(NamedTuple):
    """A key, and what its value must be."""

    key: str
    sign: str
    wanted: str

    @classmethod
    def parse(cls, text: str, called: str) -> "Filter":
        if len(text) > LONGEST_FILTER:
            raise RefusedError(f"{called} may have {LONGEST_FILTER} characters, not {len(text)}", "too_large")
        text = text.strip()
        sign = _SIGN.search(text, 1)  # the first character is the key's
        if sign is None:
            raise RefusedError(
                f"{called} takes a key, one of {' '.join(_SIGNS)} and a value, such as lr=0.1; not {text[:80]!r}"
            )
        return cls(key=text[: sign.start()].rstrip(), sign=sign.group(), wanted=text[sign.end() :].lstrip())

    @property
    def unquoted(self) -> str:
        wanted = self.wanted
        return wanted[1:-1] if len(wanted) > 1 and wanted[0] == wanted[-1] and wanted[0] in "\"'" else wanted

    def passes(self, value: Any) -> bool:
        compare = _SIGNS[self.sign]
        wanted = self.wanted if value == self.wanted else self.unquoted
        if type(value) in (int, float):
            try:
                return bool(compare(value, int(wanted) if re.fullmatch(r"-?\d+", wanted) else float(wanted)))
            except ValueError:
                return compare is operator.ne
        if isinstance(value, bool):
            return bool(compare(str(value).lower(), wanted.lower()))
        return value is not None and bool(compare(value if isinstance(value, str) else to_json(value).decode(), wanted))


def meanings(key: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """What a key may stand for among one run's flat values, by their full names. Those that agree count as one.

    A key needs no `config.` or `summary.` before it, and no `.max` after it where `define_metric` asked for that.
    """
    if key in values:
        return {key: values[key]}
    in_summary = key if key.startswith("summary.") else f"summary.{key}"
    names = [in_summary] if in_summary in values else [f"{in_summary}.{how}" for how in _AGGREGATES]
    found: dict[str, Any] = {}
    for name in (f"config.{key}", *names):
        if name in values and values[name] not in found.values():
            found[name] = values[name]
    return found


def value_of(key: str, values: Mapping[str, Any]) -> Any:
    """For a filter or an order, where a guess would give a plausible and wrong list. None if the run lacks the key."""
    found = meanings(key, values)
    if len(found) > 1:
        raise RefusedError(f"{key!r} could be {' or '.join(found)}, which differ; say which you mean")
    return next(iter(found.values()), None)


def sortable(value: Any) -> tuple[bool, Any]:
    """Text goes before numbers, and in it `layer2` before `layer10`."""
    if isinstance(value, int | float):
        return True, value
    return False, _DIGITS.sub(lambda digits: digits[0].zfill(20), str(value))

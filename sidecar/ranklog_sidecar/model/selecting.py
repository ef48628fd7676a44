"""Filters such as `lr=0.1`, and the order of values, for the terminal's list of runs and the page's. No I/O."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ranklog._base.errors import RefusedError

from .jsonable import to_json

_SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le, ">=": operator.ge, "!=": operator.ne, "==": operator.eq,
    "=": operator.eq, "<": operator.lt, ">": operator.gt,
}  # fmt: skip
_DIGITS = re.compile("[0-9]{1,20}")


class Filter(NamedTuple):
    """A key, and what its value must be."""

    key: str
    sign: str
    wanted: str

    @classmethod
    def parse(cls, text: str, called: str) -> "Filter":
        if not (parts := re.fullmatch(rf"\s*(.+?)\s*({'|'.join(_SIGNS)})\s*(.*?)\s*", text)):
            raise RefusedError(
                f"{called} takes a key, one of {' '.join(_SIGNS)} and a value, such as lr=0.1; not {text!r}"
            )
        return cls(*parts.groups())

    def passes(self, value: Any) -> bool:
        compare, wanted = _SIGNS[self.sign], self.wanted
        if type(value) in (int, float):
            try:
                return bool(compare(value, int(wanted) if re.fullmatch(r"-?\d+", wanted) else float(wanted)))
            except ValueError:
                return compare is operator.ne
        if isinstance(value, bool):
            return bool(compare(str(value).lower(), wanted.lower()))
        return value is not None and bool(compare(value if isinstance(value, str) else to_json(value).decode(), wanted))


def sortable(value: Any) -> tuple[bool, Any]:
    """Text goes before numbers, and in it `layer2` before `layer10`."""
    if isinstance(value, int | float):
        return True, value
    return False, _DIGITS.sub(lambda digits: digits[0].zfill(20), str(value))

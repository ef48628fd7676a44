"""Reductions that are set with no code, by `ranklog run --reduce` or RANKLOG_REDUCE."""

from typing import cast, get_args

from .._base import RanklogError, env, redecoded
from .records import Reducer

VARIABLE = "RANKLOG_REDUCE"
_LONGEST_PATTERN = 1024


def from_environment() -> dict[str, Reducer]:
    return parse(env.text(VARIABLE) or "", VARIABLE)


def parse(text: str, source: str) -> dict[str, Reducer]:
    """From `PATTERN=REDUCTION`, or several of these with commas between them."""
    rules: dict[str, Reducer] = {}
    for rule in filter(str.strip, redecoded(text).split(",")):
        pattern, equals, reducer = (part.strip() for part in rule.rpartition("="))
        if not (equals and 0 < len(pattern) <= _LONGEST_PATTERN and pattern.isprintable()):
            raise RanklogError(f"{source} has {rule[:200]!r}; write PATTERN=REDUCTION, such as 'memory/*=max'")
        if reducer not in get_args(Reducer):
            raise RanklogError(
                f"{source} has the reduction {reducer[:200]!r}; choose from {', '.join(get_args(Reducer))}"
            )
        rules[pattern] = cast(Reducer, reducer)
    return rules


def as_text(rules: dict[str, Reducer]) -> str:
    return ",".join(f"{pattern}={reducer}" for pattern, reducer in rules.items())

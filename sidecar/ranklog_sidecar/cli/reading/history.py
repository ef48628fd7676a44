"""`history`: a run's rows, as JSON lines or CSV."""

import codecs
import csv
import difflib
import enum
import heapq
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import typer

from ranklog._base import RanklogError, as_text, optional
from ranklog._contract.fields import MOST_RANKS
from ranklog._contract.views import Row, SystemPage
from ranklog._link.link import system_samples

from ...model.jsonable import plain, to_json
from ...model.ranks import name_ranks
from ..console import safe, tell
from ..source import RunOrFile, Source

_COLUMNS = "key", "step", "value", "n", "attempt", "time"  # scripts read them by position
_MOST_NAMED = 40
_MOST_MERGED = 8  # each key that is read apart holds a page of rows


class Format(str, enum.Enum):
    """How rows are printed."""

    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


def history(
    run: RunOrFile,
    key: Annotated[list[str] | None, typer.Option(help="Only this key, in which * is any text. Repeatable.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, max=MOST_RANKS - 1, help="This rank's own values.")] = None,
    format: Annotated[Format, typer.Option(help="The output format.")] = Format.jsonl,
    attempt: Annotated[int | None, typer.Option(min=1, max=2**62, help="All that this attempt logged.")] = None,
    system: Annotated[bool, typer.Option("--system", help="The hosts' and GPUs' figures, as HOST/FIGURE.")] = False,
) -> None:
    """Print a run's rows, by step."""
    if format is Format.parquet and sys.stdout.isatty():
        raise RanklogError("Parquet is no text; send it to a file with `> FILE`")
    source, run = Source.holding(run)
    if system:
        _print_system(source, run, key or [], format, is_narrowed=rank is not None or attempt is not None)
        return
    matches = _matches(map(as_text, key), source.keys(run)) if key else {}
    if attempt is not None and attempt > (attempts := source.detail(run).attempts):
        raise RanklogError(f"the run has no attempt {attempt}; it has {attempts}")
    rows = _rows(source, run, set().union(*matches.values()), rank, attempt)
    first = next(rows, None)  # an unknown run fails before the header
    if first is None and rank is not None and attempt is None:
        _check_rank(source, run, rank)
    rows = itertools.chain([first] if first else [], rows)
    printed = _write_parquet(rows) if format is Format.parquet else _print(rows, format)
    whose = "the run" if rank is None else f"rank {rank}"
    whose += "" if attempt is None else f", in attempt {attempt},"
    if missing := [pattern for pattern, keys in matches.items() if printed.isdisjoint(keys)]:
        tell(f"{whose} has logged no values of {_listed(missing)}")
    elif not printed:
        tell(f"{whose} has logged no values")


def _print_system(source: Source, run: str, patterns: list[str], format: Format, *, is_narrowed: bool) -> None:
    if is_narrowed:
        raise RanklogError("--system takes neither --rank nor --attempt; choose a host with --key 'HOST/*'")
    tests = [_fitting(as_text(pattern)) for pattern in patterns or ["*"]]
    rows = (
        Row(key, -1 if sample.step is None else sample.step, value, 1, sample.attempt, sample.time)
        for sample in system_samples(run, lambda query: source.ask(query, SystemPage))
        for key, value in ((f"{sample.host}/{name}", value) for name, value in sample.figures.items())
        if any(fits(key) for fits in tests)
    )
    if not (_write_parquet(rows) if format is Format.parquet else _print(rows, format)):
        tell(f"the run has no system figures{f' that match {_listed(patterns)}' if patterns else ''}")


def _fitting(pattern: str) -> Callable[[str], object]:
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL).fullmatch


def _matches(patterns: Iterable[str], known: list[str]) -> dict[str, list[str]]:
    """The keys that each pattern stands for. A key's own name stands for it alone."""
    matches = {}
    for pattern in patterns:
        matches[pattern] = [pattern] if pattern in known else list(filter(_fitting(pattern), known))
        if not matches[pattern]:
            closest_first = list(dict.fromkeys(difflib.get_close_matches(pattern, known) + known))
            choices = f"its keys are {_listed(closest_first)}" if known else "it has logged no values"
            raise RanklogError(f"the run has no key {pattern!r}; {choices}")
    return matches


def _check_rank(source: Source, run: str, rank: int) -> None:
    if rank not in (ranks := [view.rank for view in source.detail(run).ranks] or [0]):
        raise RanklogError(f"the run has no rank {rank}; it has {name_ranks(ranks)}")


def _rows(source: Source, run: str, keys: set[str], rank: int | None, attempt: int | None) -> Iterator[Row]:
    """With no keys, those of all."""
    if keys and len(keys) <= (_MOST_MERGED if rank is attempt is None else 1):  # only the whole run is stored by key
        series = (source.history(run, key, rank, attempt) for key in sorted(keys))
        return iter(heapq.merge(*series, key=lambda row: row.step))
    return (row for row in source.history(run, None, rank, attempt) if not keys or row.key in keys)


def _print(rows: Iterable[Row], format: Format) -> set[str]:
    """In UTF-8 under any locale. Return the keys."""
    keys = set()
    partial = 0
    table = csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer), lineterminator="\n")
    if format is Format.csv:
        table.writerow(_COLUMNS)
    for row in rows:
        keys.add(row.key)
        if format is Format.csv:
            table.writerow(_as_csv(getattr(row, column)) for column in _COLUMNS)
            partial += row.partial
        else:
            sys.stdout.buffer.write(to_json(row) + b"\n")
    if partial:
        tell(f"ranks are still to come in {partial} of these rows; --format jsonl marks them as partial")
    return keys


def _write_parquet(rows: Iterator[Row]) -> set[str]:
    """A column has one type, so `text` takes what `value` cannot hold. Return the keys."""
    arrow = optional.load("pyarrow", "arrow")
    parquet = optional.load("pyarrow.parquet", "arrow")
    types = "string", "int64", "float64", "int32", "int32", "float64", "bool", "string"
    schema = arrow.schema(zip((*_COLUMNS, "partial", "text"), types, strict=True))
    keys = set()
    with parquet.ParquetWriter(sys.stdout.buffer, schema) as writer:
        while page := list(itertools.islice(rows, 2**16)):
            columns = {name: [getattr(row, name) for row in page] for name in schema.names[:-1]}
            values = columns["value"]
            columns["value"] = [float(each) if isinstance(each, int | float) else None for each in values]
            writer.write_table(arrow.table(columns | {"text": list(map(_as_text, values))}, schema))
            keys.update(columns["key"])
    return keys


def _as_text(value: object) -> str | None:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        return None
    return value if isinstance(value, str) else to_json(value).decode()


def _as_csv(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return to_json(value).decode() if isinstance(value, list) else plain(value)
    text = safe(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(map(repr, names[:_MOST_NAMED])) + (f", and {more} more" if more > 0 else "")

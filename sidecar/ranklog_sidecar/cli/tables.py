"""The tables of all commands, laid out by tabulate. Rich's own would take 13 s for 10,000 rows."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.text import Text

from ..model.jsonable import plain
from .console import out, safe

Cell = str | Text

_GAP = 2
_NARROWEST = 8


def print_table(headers: Iterable[str], rows: Iterable[Iterable[object]], *, width: int | None = None) -> None:
    print(table(headers, rows, width=width), flush=True)


def table(headers: Iterable[str], rows: Iterable[Iterable[object]], *, width: int | None = None) -> str:
    """Fold the widest columns to fit `width`, or else the terminal. A pipe has no width, and gets no colours."""
    from tabulate import tabulate

    cells: list[list[Cell]] = [[Text(safe(header), "bold") for header in headers]]
    cells += [list(map(_cell, row)) for row in rows]
    column_widths = [_width_of(column) for column in zip(*cells, strict=True)]
    limit = _limit_that_fits(column_widths, width or out.width)
    if out.is_terminal or limit < max(column_widths):
        cells = [[_drawn(cell, limit) for cell in row] for row in cells]
    return tabulate(cells, tablefmt="plain", disable_numparse=True)


def _cell(value: object) -> Cell:
    if isinstance(value, str):
        return safe(value)
    if isinstance(value, Text):
        return value
    value = value if isinstance(value, int) else plain(value)
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else safe(str(value))


def _width_of(column: Iterable[Cell]) -> int:
    lines = "\n".join(map(str, column)).split("\n")
    return max(map(cell_len, set(lines)))


def _limit_that_fits(column_widths: Sequence[int], width: int) -> int:
    """Narrow columns keep their width, and the others share what is left."""
    room = width - _GAP * (len(column_widths) - 1)
    for placed, column_width in enumerate(sorted(column_widths)):
        share = room // (len(column_widths) - placed)
        if column_width > share:
            return max(share, _NARROWEST)
        room -= column_width
    return max(column_widths)


def _drawn(cell: Cell, limit: int) -> str:
    """Folded, and in its colour. tabulate's own folding would turn the word False into True."""
    text = str(cell)
    if cell_len(text) > limit:
        text = "\n".join(line.plain.rstrip() for line in Text(text).wrap(out, limit))
    if isinstance(cell, str) or out.color_system is None:
        return text
    style = out.get_style(cell.style)
    shown = style.without_color if out.no_color else style
    return "\n".join(shown.render(line) for line in text.split("\n"))

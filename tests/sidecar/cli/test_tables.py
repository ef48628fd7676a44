"""Tables in a pipe and on a terminal."""

import pytest
from rich.console import Console

from ranklog_sidecar.cli import console, tables


@pytest.fixture
def terminal(monkeypatch):
    def of(**options):
        monkeypatch.setattr(tables, "out", Console(force_terminal=True, color_system="standard", width=30, **options))

    return of


@pytest.mark.parametrize("copies", [1, 1000])
def test_text_stays_text_and_columns_line_up_however_long_the_table_is(copies):
    rows = [("[red]\x1b[2J", 1 / 3), ("学習", None), ("two\nlines", "007"), ("False", False)]
    assert tables.table(("run", "value"), rows * copies).split("\n")[:6] == [
        r"run           value",
        r"[red]\x1b[2J  0.333333",
        r"学習          -",
        r"two           007",
        r"lines",
        r"False         False",
    ]


def test_only_the_widest_columns_are_folded_and_nothing_is_cut():
    rows = [("short", "one two three four five", "学" * 8), ("x", "False", "")]
    assert tables.table(("id", "words", "wide"), rows, width=30).split("\n") == [
        "id     words       wide",
        "short  one two     学学学学学",
        "       three four  学学学",
        "       five",
        "x      False",
    ]


def test_a_terminal_gets_colours_that_take_no_room(terminal):
    terminal(no_color=False)
    assert tables.table(("state", "step"), [(console.state("failed"), 7)]).split("\n") == [
        "\x1b[1mstate\x1b[0m   \x1b[1mstep\x1b[0m",
        "\x1b[31mfailed\x1b[0m  7",
    ]


def test_a_terminal_that_wants_no_colours_gets_none(terminal):
    terminal(no_color=True)
    assert tables.table(("state",), [(console.state("failed"),)]).split("\n")[1] == "failed"

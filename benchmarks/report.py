"""One line of the table that `make bench` prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

HEAD = "| Measure | ranklog | Peers | Result | Target |\n|---|---|---|---|---|"


class Line(NamedTuple):
    measure: str
    ours: str
    peers: str = ""
    result: str = ""
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        verdict = self.target and f"{self.target}: {'met' if self.met else '**missed**'}"
        return f"| {' | '.join((*self[:4], verdict))} |"


def listed(figures: Mapping[str, float], form: str) -> str:
    """The peers among the figures."""
    return ", ".join(f"{name} {form.format(figure)}" for name, figure in figures.items() if name != "ranklog")


def below_vendors(measure: str, figures: Mapping[str, float], form: str, target: float | None) -> Line:
    """For a cost, beside whichever of W&B and Comet has the lower."""
    vendor = min(("wandb", "comet"), key=figures.__getitem__)
    ratio = figures[vendor] / figures["ranklog"]
    result, wanted = f"{ratio:.1f} times below {vendor}", f"{target} times" if target else ""
    return Line(measure, form.format(figures["ranklog"]), listed(figures, form), result, wanted, ratio >= (target or 0))

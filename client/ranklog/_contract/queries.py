"""The requests that only read. As in all of the protocol, a field is never renamed or removed."""

import sys
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .fields import BackendName, Count, Rank, Sha256, ShortText, Step

MOST_RANKS_SHOWN = 16

_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class ListRuns(Struct, tag="runs"):
    """Asks for the runs that the caller may see."""


class ShowRun(Struct, tag="show"):
    """Asks for one run's details."""

    run: ShortText


class Explain(Struct, tag="explain"):
    """Asks what is wrong with a run, and for the evidence."""

    run: ShortText


class Latest(Struct, tag="latest"):
    """Asks for each key's last value."""

    run: ShortText
    whole: bool = False
    """In place of a sum that still waits for ranks, give the one before."""


class History(Struct, tag="history"):
    """Asks for a page of rows."""

    run: ShortText
    key: str | None = None
    rank: Rank | None = None
    after: Step | None = None
    closed: bool = False
    """Leave out the cells that still wait for ranks."""
    attempt: Annotated[int, Meta(ge=1, le=2**62)] | None = None
    """That attempt's own rows, superseded or not."""


class ReadColumn(Struct, tag="column"):
    """Asks for a page of one key's values, as arrays."""

    run: ShortText
    key: str
    rank: Rank | None = None
    after: Step | None = None


class ReadLogs(Struct, tag="logs"):
    """Asks for a page of the ranks' console lines."""

    run: ShortText
    rank: Rank | None = None
    after: Count = 0


class ReadSystem(Struct, tag="system"):
    """Asks for a page of the system figures."""

    run: ShortText
    after: Count = 0


class ShowReport(Struct, tag="report"):
    """Asks where a run's time has gone."""

    run: ShortText


class FindFiles(Struct, tag="files"):
    """Asks what a file, a directory of files or an artifact holds."""

    run: ShortText
    name: str
    version: int | str | None = None
    """A number or an alias. None is the newest."""


class ReadFile(Struct, tag="file"):
    """Asks for a chunk of a file."""

    run: ShortText
    sha256: Sha256
    offset: Count


class ShowReceipt(Struct, tag="receipt"):
    """Asks what a backend has made of an intercepted script's artifact."""

    run: ShortText
    backend: BackendName
    name: ShortText
    digest: ShortText


class ShowLoan(Struct, tag="loan"):
    """Asks whether the run still needs some of a user's own files, of which there was no room for a copy."""

    run: ShortText
    tickets: list[Sha256]


class ShowOverview(Struct, tag="overview"):
    """Asks for what a run's web page shows at first, as JSON."""

    run: ShortText


class ShowBrief(Struct, tag="brief"):
    """Asks for what the web page needs to set a run beside others, as JSON."""

    run: ShortText


class ShowCurve(Struct, tag="curve", frozen=True):
    """Asks for one run's part of a chart of the web page, as JSON."""

    run: ShortText
    key: str
    axis: str = "step"
    """`step`, `time`, or `key:` and a step metric."""
    window: tuple[_Finite, _Finite] | None = None
    """On that axis."""
    ranks: Annotated[tuple[Rank, ...], Meta(max_length=MOST_RANKS_SHOWN)] = ()
    alone: bool = True
    """Among other runs, it needs less detail."""
    smoothing: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """The weight of a moving average over all its values. 0 asks for none."""


class ShowHeat(Struct, tag="heat", frozen=True):
    """Asks for a heat map of the ranks, as JSON."""

    run: ShortText
    key: str | None = None
    """None is the time that they wait."""
    window: tuple[_Finite, _Finite] | None = None
    """Of steps."""


class ShowMachines(Struct, tag="machines", frozen=True):
    """Asks for the charts of a run's system figures, as JSON."""

    run: ShortText
    axis: Literal["step", "time"] = "step"
    window: tuple[_Finite, _Finite] | None = None


FileQuery = FindFiles | ReadFile | ShowReceipt | ShowLoan
Query = ListRuns | ShowRun | Explain | Latest | History | ReadColumn | ReadLogs | ReadSystem | ShowReport | FileQuery
PageQuery = ShowOverview | ShowBrief | ShowCurve | ShowHeat | ShowMachines

"""What a process asks the daemon about its own run. Each answer includes all that the process has logged."""

from typing import Any, Protocol, TypeVar

from .._base import UnreachableError
from .._contract.protocol import Request, RequestStop
from .._contract.queries import History, Latest, ShowRun
from .._contract.records import RowValue
from .._contract.views import Row, RunDetail
from .._link.link import Link
from .roles import RunRef

COMMIT_WAIT = 5.0
_READ_WAIT = 30.0

T = TypeVar("T")


class Readable(Protocol):
    """What reading needs of a member."""

    ref: RunRef

    @property
    def link(self) -> Link: ...

    def flush(self, timeout: float, *, patient: bool = True) -> bool: ...


class Reads:
    """The questions of one member."""

    def __init__(self, source: Readable) -> None:
        self._source = source

    def ask(self, request: Request, kind: type[T]) -> T:
        """It gives up at once if the daemon is down."""
        return self._caught_up(patient=False).ask(request, kind)

    def detail(self) -> RunDetail:
        return self.ask(ShowRun(self._run), RunDetail)

    def latest(self) -> dict[str, RowValue]:
        return self._caught_up().ask(Latest(self._run), dict[str, RowValue])

    def summary_value(self, key: str) -> Any:
        """A key's last value, or else what another process or attempt set. Raises KeyError if there is neither."""
        link = self._caught_up(patient=False)
        latest = link.ask(Latest(self._run, whole=True), dict[str, RowValue])
        return latest[key] if key in latest else link.ask(ShowRun(self._run), RunDetail).summary[key]

    def history(self, query: History) -> list[Row]:
        return list(self._caught_up().history(query))

    def request_stop(self) -> None:
        self._caught_up().ask(RequestStop(self._run), bool)
        self._source.flush(COMMIT_WAIT)  # the acknowledgement brings the flag back

    @property
    def _run(self) -> str:
        return self._source.ref.spec.id

    def _caught_up(self, *, patient: bool = True) -> Link:
        if not self._source.flush(_READ_WAIT, patient=patient):
            raise UnreachableError(f"cannot read the run {self._run}: the daemon has not taken this process's values")
        self._source.link.collect_orphans(self._run)
        return self._source.link

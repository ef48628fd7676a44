"""`verify`: reads a run back from its backends, and compares that with its journal."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer
from msgspec import Struct, structs
from rich.text import Text

from ranklog._backends import choice, installed
from ranklog._base import RanklogError
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination
from ranklog._contract.views import LeftOut

from ...export.comparing import ComparisonCounts, Difference
from ...export.routing import Routing
from ...store import LOCAL, Accounts, RunDir
from ...store.journal import RunState
from ...store.progress import Progress
from ..console import JsonOption, out, print_json, safe
from ..source import RunArgument, Source

_LONGEST_VALUE = 80
_WORDS = {
    "only_in_journal": "only in the journal",
    "unchecked": "not checked, since the backend gives back only a sample",
    "from_elsewhere": "more that this journal never had",
}


class Verification(Struct):
    """How the run stands at one backend."""

    result: str
    """`whole`, `accounted for`, `differs` or `not read`."""
    error: str | None = None
    values: ComparisonCounts | None = None
    files: ComparisonCounts | None = None
    only_in_journal: list[LeftOut] = []
    differences: list[Difference] = []


def verify(
    run: RunArgument,
    backend: Annotated[list[str] | None, typer.Option(help="Only this backend. Repeatable.")] = None,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="Give up on a backend that is silent for so long.")
    ] = 120,
    json: JsonOption = False,
) -> None:
    """Read a run back from each backend, and report what is missing, doubled or different. Exits 1 if anything is."""
    source = Source()
    source.require_local("verify")
    directory = source.collect_orphans().store.find(LOCAL, run)
    state = directory.state()
    names = list(state.spec.backends)
    if not names:
        raise RanklogError(f"{run} has no backend, so it is only here; `ranklog sync RUN --to BACKEND` sends it")
    if unknown := [name for name in backend or () if name not in names]:
        raise RanklogError(f"{run} is not sent to {unknown[0]!r}; its backends are {', '.join(names)}")
    chosen = [name for name in names if not backend or name in backend]
    with ThreadPoolExecutor(len(chosen)) as pool:
        found = pool.map(lambda name: _verdict(source, directory, state, name, timeout), chosen)
        verdicts = dict(zip(chosen, found, strict=True))
    if json:
        print_json(verdicts)
    else:
        for name, verdict in verdicts.items():
            _print(name, verdict)
    if any(verdict.result in ("differs", "not read") for verdict in verdicts.values()):
        raise typer.Exit(1)


def _verdict(source: Source, run: RunDir, state: RunState, name: BackendName, timeout: float) -> Verification:
    from ...export.read_back import compare_with  # here, so that the other commands start without the exporters' code

    current = Progress.load(run, state, name)
    left_out = current.only_in_journal(state)
    try:
        if current.destination.offline:
            raise RanklogError(f"the run is offline; `ranklog sync RUN --to {name}` uploads it")
        if not (current.url or current.position or current.closed):
            raise RanklogError(f"nothing has been sent yet: {current.error or 'run `ranklog sync`'}")
        comparison = compare_with(run, name, _key(source, run, name, current.destination), timeout)
    except RanklogError as error:
        return Verification("not read", error=str(error), only_in_journal=left_out)
    values = comparison.values
    files = comparison.files
    if comparison.differences:
        result = "differs"
    elif left_out or values.pending or files.pending or values.unchecked:
        result = "accounted for"
    else:
        result = "whole"
    return Verification(
        result, values=values, files=files, only_in_journal=left_out, differences=comparison.differences
    )


def _key(source: Source, run: RunDir, name: BackendName, destination: Destination) -> str | None:
    """The one that the daemon would use. It forgets a job's key once the run is sent, so this shell's comes first."""
    from ... import settings  # here, since its model takes long to build

    home = source.link.home
    backend = installed.get(name)
    routing = Routing(Accounts(home), settings.load(home).allowed_vendor_urls)
    key = routing.key(run, name, destination.url)
    if run.user != LOCAL.name:  # this shell's keys are not that user's
        if objection := routing.objection(run, name, destination.url, key):
            raise RanklogError(objection)
        advice = f"store one for {run.user} with `ranklog user set-key`"
    elif _is_for_another_server(name, destination):
        server = destination.url or "the vendor's cloud"
        advice = f"this shell's is for another server, so set {backend.url_variable} and the key for {server}"
    else:
        if shells := choice.find({name: {"base_url": destination.url}}, "online").keys.get(name):
            key = backend.renewed_key(key, shells) if key else shells
        advice = f"set {backend.key_variable}"
    if backend.key_variable and key is None:
        raise RanklogError(f"there is no API key; {advice}")
    return key


def _is_for_another_server(name: BackendName, destination: Destination) -> bool:
    url = choice.find([name], "online").destinations.get(name, destination).url
    return url is not None and url.rstrip("/") != (destination.url or "").rstrip("/")


def _print(name: str, verdict: Verification) -> None:
    colour = {"whole": "green", "accounted for": "yellow"}.get(verdict.result, "red")
    out.print(Text.assemble((f"{name}: ", "bold"), (verdict.result, colour)))
    for line in _lines(verdict):
        out.print(f"  {safe(line)}", soft_wrap=True)


def _lines(verdict: Verification) -> Iterator[str]:
    if verdict.error:
        yield verdict.error
    for noun, counts in (("values", verdict.values), ("files", verdict.files)):
        numbers = structs.asdict(counts) if counts else {}
        if parts := [f"{number:,} {_WORDS.get(kind, kind)}" for kind, number in numbers.items() if number]:
            yield f"{noun}: {', '.join(parts)}"
    for each in verdict.only_in_journal:
        yield f"only in the journal: {each.amount} ({each.reason})"
    for difference in verdict.differences:
        place = difference.name if difference.step is None else f"{difference.name} at step {difference.step}"
        if difference.kind == "different":
            place += f" is {_brief(difference.backend)} there, and {_brief(difference.journal)} in the journal"
        yield f"{difference.kind}: {place}"


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."

"""`dead`, `silent`, `gpu` and `config_conflict`: what the roster alone tells."""

import re
import reprlib
from collections.abc import Iterable, Iterator

from ranklog._contract.views import Alert, Failure

from ..blame import ending_message
from ..roster import Roster, StoredSetting
from ..writer import Writer
from .alerts import Finding

_MEANT_TO_DIFFER = re.compile("rank|device|gpu|seed|host|node|pid", re.IGNORECASE)


def dead(ranks: Iterable[Writer], cause: Failure | None, *, active: bool = True) -> Iterator[Finding]:
    """Only a death that caused the failure is news. A launcher stops the other ranks, and a hang was told before."""
    for writer in ranks:
        # A rank that was only watched may have been put away when its work was done.
        if writer.ending and writer.ending.kind == "vanished" and (cause or not writer.status.quiet):
            rank = writer.hello.rank
            message = f"rank {rank} on {writer.hello.host}: {ending_message(writer).splitlines()[-1]}"
            alert = Alert("dead", rank, writer.step, message, active)
            is_news = cause is not None and (cause.rank, cause.host) == (rank, writer.hello.host)
            yield Finding(writer.hello.writer, alert, quiet=not is_news)


def silent(ranks: Iterable[Writer], now: float, patience: float) -> Iterator[Finding]:
    for writer in ranks:
        if writer.ending is None and now - writer.heard > patience:
            message = f"no heartbeat from rank {writer.hello.rank} on {writer.hello.host} for {patience:g} s"
            yield Finding(writer.hello.writer, Alert("silent", writer.hello.rank, writer.step, message))


def faulty_gpus(ranks: Iterable[Writer]) -> Iterator[Finding]:
    for writer in ranks:
        hello = writer.hello
        for gpu in writer.gpus:
            for kind, fault in gpu.faults.items():
                message = f"GPU {gpu.index} of rank {hello.rank} on {hello.host} {fault}"
                yield Finding(f"{hello.writer}/{gpu.index}/{kind}", Alert("gpu", hello.rank, writer.step, message))


def conflicts(roster: Roster, config: Iterable[StoredSetting]) -> Iterator[Finding]:
    for key, values in roster.conflicts(config).items():
        (lowest, kept), *others = values.items()
        differing = ((rank, value) for rank, value in others if value != kept)
        rank, value = next(differing, others[0])
        winner = f"{key!r} is {reprlib.repr(kept)} on rank {lowest}, which wins"
        alert = Alert("config_conflict", rank, None, f"{winner}, and {reprlib.repr(value)} on rank {rank}")
        yield Finding(key, alert, quiet=_MEANT_TO_DIFFER.search(key) is not None)

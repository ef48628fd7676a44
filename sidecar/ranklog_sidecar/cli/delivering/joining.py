"""Joins the parts that a job's nodes could not deliver to the rest of their run."""

from ranklog._base import RanklogError, SharedHome, suppress
from ranklog._contract.protocol import About, AboutDaemon
from ranklog._link import orphans, stranded
from ranklog._link.link import Link
from ranklog._link.rendezvous import is_rendezvous

from ...model.ranks import name_ranks
from ...store import LOCAL
from ..console import tell
from ..source import Source


def join_parts(source: Source, chosen: str | None) -> bool:
    """Return False if some are left. Parts alone begin a run only if rank 0's is among them, or its id was given."""
    home = source.link.home
    shared = SharedHome.find()
    is_whole = True
    for address in {header.address for _, header in orphans.readable_spools(home) if is_rendezvous(header.address)}:
        with suppress(RanklogError):
            Link(home, address).collect_orphans()
    stranded.leave_orphans(home)
    for run, spools in stranded.waiting(shared).items():
        ranks = {header.hello.rank for _, header in spools}
        is_known = source.store.freshest(source.store.place(LOCAL.name, run)).exists()
        try:
            if not (is_known or 0 in ranks or run == chosen):
                spool, _ = spools[0]
                raise RanklogError(
                    f"the rest is on another machine. Copy {spool.home.spools} to the same place there, and run "
                    f"`ranklog sync`. If rank 0 never called init(), run `ranklog sync {run}` here"
                )
            source.link.ask(About(), AboutDaemon)  # which starts the daemon
            stranded.deliver(spools, lambda *_: source.link.connect())
            tell(f"joined {name_ranks(ranks)} to {run}")
        except RanklogError as error:
            tell(f"{run} still lacks {name_ranks(ranks)}: {error}")
            if chosen in (None, run):
                is_whole = False
    return is_whole

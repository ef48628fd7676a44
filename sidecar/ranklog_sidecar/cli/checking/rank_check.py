"""`doctor` under a launcher: each rank looks for the job's daemon as `init()` would, and opens no run."""

import contextlib
import socket
import time

from ranklog._base import RanklogError, RefusedError, claims, until
from ranklog._contract.protocol import About, AboutDaemon, Grant, OpenPort
from ranklog._contract.queries import Latest
from ranklog._launch import launchers, meetings
from ranklog._launch.launch import Launch
from ranklog._link import transports
from ranklog._link.link import Link

PATIENCE = 20.0


def reach(launch: Launch) -> str:
    """Say what this rank found. Raises RanklogError, with the same facts, if it does not reach the daemon."""
    link = Link.find()
    size = launch.world_size or launchers.world_size()
    who = f"rank {launch.rank}" + (f" of {size}" if size else "") + f" on {socket.gethostname()}, by {launch.launcher}"
    try:
        if launch.doubt:
            raise RanklogError(f"{launch.doubt}; give them one RANKLOG_RUN_ID and, across nodes, one RANKLOG_ADDRESS")
        if link.address or not launch.several_nodes:
            link.home.prepare()
            link.ask(About(), AboutDaemon)
            return f"{who}: reached the daemon at {link.address or link.home.address}"
        return f"{who}: {_meet(link, launch, size or 0)}"
    except (RanklogError, OSError) as error:
        raise RanklogError(f"{who}: {error}") from None


def _meet(link: Link, launch: Launch, size: int) -> str:
    meeting = meetings.of(launch, link.home.prepare())
    store = meeting.store
    run = f"doctor-{claims.name_of(meeting.root)}"
    assert store
    try:
        if address := meeting.address_for(run):
            return f"reached the daemon at {_await_daemon(Link(link.home, address), run)}, found through {store.name}"
        link.ask(About(), AboutDaemon)
        posting = meeting.post(run, lambda: link.ask(OpenPort(run, "*"), Grant))
    finally:
        store.agree(f"{run}/{launch.rank}", "done")
    # The scheduler would end the daemon with this node's last task.
    until(lambda: all(store.look_up(f"{run}/{rank}") for rank in range(size)), PATIENCE, pause=0.2)
    posting.leave(time.monotonic() + PATIENCE)
    return f"reached the daemon on this node, which the others find through {store.name}"


def _await_daemon(link: Link, run: str) -> str:
    errors = []
    with contextlib.closing(link.connect()) as transport:

        def answers() -> bool:
            try:
                transports.ask(transport, Latest(run), object)
            except RanklogError as error:
                errors.append(error)
                return isinstance(error, RefusedError) and error.code == "not_found"
            return True

        if not until(answers, PATIENCE, pause=0.2):
            raise errors[-1]
        return transport.address

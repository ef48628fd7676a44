"""Names a launch alike on all its nodes and in all its requeues, and chooses the node that hosts each run's daemon."""

import itertools
import json
import os
import re
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from .._base import Home, claims, digest, suppress
from .._contract.protocol import Grant
from .._link import rendezvous
from . import marks, ray_workers, schedulers, torchrun
from .handover import Handover, Posting
from .launch import Launch
from .stores import FileStore, LaunchStore, RayStore, TorchStore

Agree = Callable[[tuple[object, ...], list[Any]], list[Any]]

_meetings: dict[tuple[int, str, str, str], "Meeting"] = {}
"""By pid too, since a forked child must not use its parent's connection."""


def of(launch: Launch, home: Home) -> "Meeting":
    worker = ray_workers.find() if launch.launcher == "ray" else None
    attempt = worker.attempt if worker else ""
    key = os.getpid(), f"{home.path}/{launch.root}", launch.group, attempt
    if key not in _meetings:
        _meetings[key] = Meeting(launch, home, attempt)
    return _meetings[key]


class Meeting:
    """What the ranks of one launch have in common."""

    def __init__(self, launch: Launch, home: Home, attempt: str) -> None:
        self.store: LaunchStore | None = None
        """Where its nodes agree. The ranks of a single node use claims."""
        self.tickets: dict[str, str] = {}
        """The place of each run in the launch, for those whose ids the nodes may have chosen apart."""
        self._launch = launch
        self._locally: Agree = partial(claims.agree, home)
        self._process_group = TorchStore()
        self._members: torchrun.Members | None = None
        self._term = f"{schedulers.requeues()}/{attempt}"
        self.root, self.group = self._name()
        if launch.several_nodes and self.store is None:
            self.store = RayStore(self.root) if launch.launcher == "ray" else FileStore(self.root)

    @property
    def launch(self) -> Launch:
        """The launch under its common name. torchrun's nodes disagree on the number of a restart, so all take 0."""
        restart = 0 if isinstance(self.store, TorchStore) else self._launch.restart
        return replace(self._launch, root=self.root, group=self.group, restart=restart)

    @property
    def has_lasting_root(self) -> bool:
        """Whether `root` has come to name something else than a process. Under Slurm, it then outlasts a requeue."""
        return self.root != self._launch.root

    @property
    def agree(self) -> Agree:
        return partial(agree_in, self.store) if self.store else self._locally

    def address_for(self, run: str) -> str | None:
        """None on the node that hosts the run's daemon."""
        place, is_here = self._host(run)
        if is_here:
            return None
        address = rendezvous.SCHEME + place
        rendezvous.finders[address] = partial(_found_through_master, self._handover(place, run))
        return address

    def post(self, run: str, ask: Callable[[], Grant]) -> Posting:
        """Tell the other nodes where the run's daemon is."""

        def make() -> str:
            grant = ask()
            address = f"tcp://{self._own_address()}:{grant.port}"
            return msgspec.json.encode(rendezvous.DaemonPost(address, grant.token, run)).decode()

        place, _ = self._host(run)
        posting = Posting(self._handover(place, run), make)
        with suppress(RuntimeError):  # no thread can start while the interpreter shuts down
            posting.start()
        return posting

    def _name(self) -> tuple[str, str]:
        """Return a root and a group that all nodes have alike, and set `store` if the launcher has one.

        `launch.root` names a process on this node. Each step below may replace it, and a later step wins: the
        scheduler's task, the launch's mark, a name that outlasts a requeue, and the first name posted in the store.
        """
        launch = self._launch
        task = self._launch.task
        if launch.launcher in ("srun", "ray"):
            return launch.root, launch.group
        root = launch.root
        if task and launch.launcher != "mpirun":  # each task has a launcher, or several in turn
            root = f"{task.key}/{_count(self._locally, (task.key, task.rank, schedulers.requeues()), launch.root)}"
        if launch.launcher == "torchrun" and launch.several_nodes and launch.starter:
            self.store, self._members = torchrun.connect(launch.starter) or (None, None)
        if self.store is None and launch.mark and not (task and task.is_unique):
            root = self._name_by_mark()
        if schedulers.slurm_job() and not (task and task.launcher == "srun"):
            root = _lasting(root, launch)
        elif root == launch.root and self.store:
            root = os.urandom(16).hex()
        if self.store:
            root = self.store.agree("launch", root)
        if root == launch.root or launch.launcher == "script":  # a pool's workers take their trials in any order
            return root, launch.group
        return root, str(_count(self._locally, (launch.root, "groups", schedulers.requeues()), launch.group))

    def _name_by_mark(self) -> str:
        """A rank's own children have no process group, so they follow what this node chose first."""
        launch = self._launch
        key = ("name by mark", marks.starter_of(self._launch).key, self._launch.restart)
        group = self._process_group
        if group.is_open and not launch.worker:
            name = group.agree("launch", os.urandom(16).hex())
            if self._locally(key, [name]) == [name]:
                self.store = group
                return name
        return str(self._locally(key, [marks.name(launch)])[0])

    def _host(self, run: str) -> tuple[str, bool]:
        """Return the name under which the run's daemon is posted, and whether this node hosts it.

        The daemon stays on its node for as long as that node is in the job. Then rank 0's node begins a new term.
        """
        term = 0
        is_here = self._launch.first_node
        store = self.store
        if isinstance(store, TorchStore) and self._launch.launcher == "torchrun":
            own, members = self._members or (self._launch.root, None)
            while host := store.look_up(f"host/{run}/{term}"):
                has_left = members and host not in members
                if not (has_left or store.look_up(f"host/{run}/{term + 1}")):
                    break
                term += 1
            if self._launch.first_node:
                host = store.agree(f"host/{run}/{term}", own)
            is_here = host == own
        elif (task := self._launch.task) and task.launcher == "srun":
            term = schedulers.srun_port()  # a cluster that is set up anew counts its jobs from 1 again
        return digest(f"{self.root}/{self._term}/{term}/{run}".encode()).hex()[:32], is_here

    def _handover(self, place: str, run: str) -> Handover:
        assert self.store
        if isinstance(self.store, FileStore):  # nodes that do not see the same files may have chosen different ids
            return Handover(self.store, place, self._process_group, self.tickets.get(run, run))
        return Handover(FileStore(self.root), place, self.store, place)

    def _own_address(self) -> str:
        """How the other nodes reach this one."""
        if self._launch.launcher == "ray":
            return _bracketed(sys.modules["ray"].util.get_node_ip_address())
        if self._launch.task or not (master := os.environ.get("MASTER_ADDR")):
            return socket.gethostname()
        # Connecting a UDP socket sends nothing, and tells this node's address on the network that leads to the master.
        family, kind, _, _, target = socket.getaddrinfo(master, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            own = str(probe.getsockname()[0])
        # A node often resolves its own name to loopback, and then the others know it by that name.
        return _bracketed(master if _is_loopback(own) else own)


def _found_through_master(handover: Handover) -> str | None:
    """Some operators tell node 0 that the master is localhost. Each other node has its own name for it."""
    if (posted := handover.find()) is None:
        return None
    post = msgspec.json.decode(posted, type=rendezvous.DaemonPost)
    host, _, port = post.address.removeprefix("tcp://").rpartition(":")
    if _is_loopback(host.strip("[]")) and (master := os.environ.get("MASTER_ADDR")):
        post.address = f"tcp://{_bracketed(master)}:{port}"
    return msgspec.json.encode(post).decode()


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def agree_in(store: LaunchStore, key: tuple[object, ...], offer: list[Any]) -> list[Any]:
    return list(json.loads(store.agree(claims.name_of(*key), json.dumps(offer))))


def _lasting(root: str, launch: Launch) -> str:
    """A name that the same command gets again after a requeue. Only srun's own tasks have a step to go by."""
    job = schedulers.slurm_key()
    files = FileStore(job)
    if not files.is_usable():  # uncounted, two launches would share the name
        return root
    step = "" if launch.several_nodes else f"{os.environ.get('SLURM_STEP_ID')}/{os.environ.get('SLURM_PROCID')}"
    command = claims.name_of(step, *(word for word in sys.argv if not re.match("--local[-_]rank=", word)))
    key = f"{schedulers.requeues()}/{root}"
    if (known := files.look_up(key)) is not None:
        return known
    return files.agree(
        key, f"{job}/{command}/{_count(partial(agree_in, files), (command, schedulers.requeues()), root)}"
    )


def _count(agree: Agree, scope: tuple[object, ...], item: str) -> int:
    """Number the items of a scope in the order in which they first ask."""
    return next(number for number in itertools.count(1) if agree(("count", *scope, number), [item]) == [item])


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host

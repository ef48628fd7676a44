"""Where this process stands in one run: as what, as which rank, and on the way to which daemon."""

import os
import socket
import time
from pathlib import Path

from msgspec import structs

from .._backends import choice
from .._base import Home, masking
from .._base.env import token
from .._contract.protocol import Grant, Hello, OpenPort, RunSpec
from .._launch import launchers, meetings, schedulers, tasks
from .._launch.handover import Posting
from .._link.link import Link
from .._link.rendezvous import is_rendezvous
from .._spool.reading import Header, Secrets, Spool
from .roles import JoinArgs, RunRef, choose_role, nearest_ancestor


class Placement:
    """It is found once. Only a task of srun or mpirun may move later, when it learns whether it is a rank."""

    def __init__(
        self, ref: RunRef, joining: JoinArgs | None, inherited: "Placement | None", *, has_daemon: bool
    ) -> None:
        """`inherited` is the parent's, in a forked child. If the run has turned out to be another, `ref` moves too."""
        self.launch = joining.launch if joining else launchers.detect()
        self.given_world_size = (joining.world_size if joining else None) or self.launch.world_size
        self.question = ref.question if ref.question and ref.question.first_id == ref.spec.id else None
        self.is_alone = False
        """It is a task that writes as the only rank of its run, if only for the time being."""
        self._vendor_id = joining.vendor_id if joining else None
        self._posting: Posting | None = None

        home = Home(Path(ref.home))
        answer = self._answer_for_inherited_handle(home) if joining is None else None
        ancestor = None if ref.disabled else nearest_ancestor(home, ref.address, ref.spec.id)
        if answer:
            ref.move_to(answer.id)
            ancestor = ancestor or nearest_ancestor(home, ref.address, ref.spec.id)
        spool, header = ancestor or (None, None)

        chosen = choose_role(ref, self.launch, joining, header.hello if header else None)
        self.role = chosen.role
        self.rank: int = inherited.rank if inherited and self.role == "helper" else chosen.rank
        self._parent = chosen.parent
        # With no `init()`, fork or ancestor behind it, the handle was unpickled. Then this machine's switches apply.
        is_from_a_checkpoint = not (joining or inherited or ancestor)
        self.spec = choice.as_allowed_here(ref.spec) if is_from_a_checkpoint else ref.spec

        # A helper uses its rank's daemon, since it may not see the launch as its rank does.
        helps_ancestor = header is not None and self.role == "helper"
        knows_its_daemon = bool(ref.address) or helps_ancestor
        needs_a_daemon = has_daemon and not ref.disabled
        must_meet_other_nodes = needs_a_daemon and self.launch.several_nodes and not knows_its_daemon
        self._meeting = meetings.of(self.launch, home) if must_meet_other_nodes else None
        address = self._address_of_daemon(ref, header, answer)

        secrets = joining.secrets if joining else _find_secrets(ref, inherited, spool)
        self.link = Link(home, address, secrets.token)
        self.keep_secrets(secrets)

    def _answer_for_inherited_handle(self, home: Home) -> tasks.TaskAnswer | None:
        """A task of srun or mpirun may have passed the handle on before it knew whether it is a rank."""
        return tasks.answer_below(self.question, self.launch, home) if self.question else None

    def _address_of_daemon(
        self, ref: RunRef, ancestors_header: Header | None, answer: tasks.TaskAnswer | None
    ) -> str | None:
        """The one that was given, or the ancestor's, or the one that the nodes agree on. None is this home's own."""
        if ref.address is None and ancestors_header:
            address = ancestors_header.address
            has_met_the_other_nodes = is_rendezvous(address) and not self._ancestor_may_change_daemon(answer)
            if self.role == "helper" or has_met_the_other_nodes:
                return address
        return self._meeting.address_for(ref.spec.id) if self._meeting else ref.address

    def _ancestor_may_change_daemon(self, answer: tasks.TaskAnswer | None) -> bool:
        """The task chose its daemon on a guess, and may not have acted on this answer yet."""
        if answer is None or self.question is None:
            return False
        return self.launch.task is None or answer.id != self.question.first_id

    @property
    def is_guess(self) -> bool:
        return self.launch.is_guess and self.rank == self.launch.rank

    def new_hello(self, *, has_finished: bool) -> Hello:
        """What a process logs after `finish()` is a helper's, and changes no state."""
        return Hello(
            writer=os.urandom(8).hex(),
            run=self._spec_to_send(),
            role="helper" if has_finished else self.role,
            rank=0 if self.is_alone else self.rank,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=time.time(),
            launcher=self.launch.launcher,
            parent=self._parent,
            node=self.launch.node,
            generation=self.launch.generation,
            may_restart=self.launch.may_restart,
            slurm=schedulers.slurm_job(),
        )

    def renewed(self, hello: Hello) -> Hello:
        return structs.replace(hello, run=self._spec_to_send(), rank=0 if self.is_alone else self.rank)

    def keep_secrets(self, secrets: Secrets) -> None:
        masking.remember(secrets.texts)
        is_labs = self.link.account and not self.link.starts_with_the_job
        self.secrets: Secrets = Secrets(secrets.token, choice.keys_for_account(secrets.keys)) if is_labs else secrets

    def assume(self, answer: tasks.TaskAnswer) -> None:
        """Turn to the daemon that a task has if this is the answer."""
        self.is_alone = answer.is_alone
        if self._meeting:
            address = None if answer.is_alone else self._meeting.address_for(answer.id)
            self.link = Link(self.link.home, address, self.secrets.token)

    def settle(self, ref: RunRef, answer: tasks.TaskAnswer, *, has_sent_nothing: bool) -> None:
        ref.move_to(answer.id, self._vendor_id)
        if answer.is_alone:
            self.launch = launchers.as_alone(self.launch)
            self.given_world_size = 1
            self.rank = 0
        if has_sent_nothing:
            moved = ref.spec
            self.spec = structs.replace(self.spec, id=moved.id, name=moved.name, destinations=moved.destinations)
            self.assume(answer)

    def invite_other_nodes(self, run: str) -> None:
        """If this node hosts the run's daemon."""
        if self._meeting and self.link.address is None and not self.is_alone:
            self._posting = self._meeting.post(run, lambda: self.link.ask(OpenPort(run, "*"), Grant))

    def leave(self, deadline: float) -> None:
        if self._posting:
            self._posting.leave(deadline)

    def _spec_to_send(self) -> RunSpec:
        return structs.replace(self.spec, job=None) if is_rendezvous(self.link.address) else self.spec


def _find_secrets(ref: RunRef, inherited: Placement | None, ancestor: Spool | None) -> Secrets:
    """A handle carries none, so they come from the process that made it, or else from the environment."""
    if inherited:
        return inherited.secrets
    secrets = ancestor.secrets() if ancestor else Secrets()
    return Secrets(secrets.token or token(), choice.keys_for(ref.spec.destinations) | secrets.keys)

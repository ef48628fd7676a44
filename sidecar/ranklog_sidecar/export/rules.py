"""When a destination gets a process, and which. The supervisor asks, and does the rest alike for all."""

from typing import Protocol

from ranklog._backends import installed
from ranklog._base import RanklogError
from ranklog._contract.fields import BackendName

from ..backends.interface import how_to_move
from ..store import LOCAL, RunDir
from ..store.delivery import Delivery
from ..store.journal import RunState
from .child import Program
from .routing import Routing


class DeliveryRules(Protocol):
    """For one destination of one run that is not delivered yet. The supervisor asks in this order."""

    def lasting_objection(self, state: RunState) -> str | None:
        """Why no process can succeed until a person has acted."""

    def is_due(self, state: RunState, progress: Delivery) -> bool:
        """Whether there is anything for a process to do now."""

    def objection(self, state: RunState, key: str | None) -> str | None:
        """Why it cannot be sent to with this key."""

    def program(self, state: RunState) -> Program: ...


class BackendRules:
    """A backend's exporter stays for as long as its run."""

    def __init__(self, run: RunDir, name: BackendName, routing: Routing) -> None:
        self._run = run
        self._name = name
        self._routing = routing

    def lasting_objection(self, state: RunState) -> str | None:
        name = self._name
        spec = state.spec
        destination = spec.destinations[name]
        try:
            backend = installed.get(name)
        except RanklogError as error:
            return f"in the daemon's Python, {error}. Then run `ranklog stop` and `ranklog sync`"
        if destination.offline and not backend.offline_connection:
            return f"it has no offline files, so the run is only here until `ranklog sync RUN --to {name}`"
        if found := backend.objection(destination.id or spec.id, destination.project or spec.project):
            reason, option = found
            return f"{reason}. {how_to_move(self._run.user, spec.id, name, f'{option} NEW')}"
        return None

    def is_due(self, state: RunState, progress: Delivery) -> bool:
        if not progress.destination.offline or state.is_final:
            return True
        # Offline files cannot be continued, so they are built at the end, unless the script has a folder for them.
        return self._run.user == LOCAL.name and bool(installed.get(self._name).offline_folder(state.spec))

    def objection(self, state: RunState, key: str | None) -> str | None:
        backend = installed.get(self._name)
        destination = state.spec.destinations[self._name]
        if backend.key_variable and key is None and not destination.offline:
            is_own = self._run.user == LOCAL.name
            fix = "run `ranklog sync`" if is_own else "resume the run, or have the admin store one"
            return f"there is no API key; set {backend.key_variable} and {fix}"
        if destination.offline and not backend.writes_files:  # it stays in the run's own directory
            return None
        return self._routing.objection(self._run, self._name, destination.url, key)

    def program(self, state: RunState) -> Program:
        backend = installed.get(self._name)
        is_online = not state.spec.destinations[self._name].offline
        return Program(
            module=f"{__package__}.process", variables=backend.environment, may_fork=backend.may_fork and is_online
        )

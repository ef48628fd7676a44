"""A run's progress at any of its destinations, for those to whom it is all the same what that is."""

from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import NOTIFY

from .delivery import Delivery
from .journal import RunState
from .notified import Notified
from .progress import Progress
from .runs import RunDir


def load(run: RunDir, state: RunState, name: BackendName) -> Delivery:
    kind = Notified if name == NOTIFY else Progress
    return kind.load(run, state, name)


def load_all(run: RunDir, state: RunState) -> dict[BackendName, Delivery]:
    return {name: load(run, state, name) for name in state.spec.destinations}


def undelivered(run: RunDir, state: RunState) -> list[BackendName]:
    return [name for name, delivery in load_all(run, state).items() if not delivery.is_done(state)]

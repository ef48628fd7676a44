"""The process that sends what is new of a run's notifications, and ends."""

from ...backends import StuckError
from ...store.notified import Notified
from ..assigned import Assigned, serve
from ..child import STUCK
from .notifying import tell


def _deliver(assigned: Assigned[Notified]) -> int:
    try:
        tell(assigned.run, assigned.journal, assigned.progress, assigned.save, assigned.assignment.key or "")
    except Exception as error:  # whatever Apprise raises is shown to the user, and tried again
        assigned.save_error(error)
        return STUCK if isinstance(error, StuckError) else 1
    return 0


if __name__ == "__main__":
    serve(Notified, _deliver)

"""The process that sends what is new of a run's notifications, and ends."""

from ...store.notified import Notified
from ..assigned import Assigned, serve
from .notifying import tell


def _deliver(assigned: Assigned[Notified]) -> int:
    try:
        tell(assigned.run, assigned.journal, assigned.progress, assigned.save, assigned.assignment.key or "")
    except Exception as error:  # whatever Apprise raises is shown to the user, and tried again
        return assigned.fail(error)
    return 0


if __name__ == "__main__":
    serve(Notified, _deliver)

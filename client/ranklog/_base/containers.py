"""Whether this process runs in a container that takes its files with it."""

import os

from . import processes
from .debugging import suppress
from .home import Home


def ends_with_this_job() -> bool:
    marks = ("/.dockerenv", "/run/.containerenv")
    in_container = "KUBERNETES_SERVICE_HOST" in os.environ or any(map(os.path.exists, marks))
    # What `docker exec` starts does not descend from pid 1, and the container outlives it.
    return in_container and (os.getpid() == 1 or any(process.pid == 1 for process in processes.ancestors()))


def loses(home: Home) -> bool:
    """The home is on the container's own disk, and the working directory is mounted from outside."""
    with suppress(OSError):
        return home.path.stat().st_dev == os.stat("/").st_dev != os.stat(".").st_dev and ends_with_this_job()
    return False

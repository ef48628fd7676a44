"""How adapters and interception get behind a handle. Users' code has only the handle's own calls."""

from .handle import Run
from .member import Member
from .registry import members
from .roles import RunRef


def ref_of(run: Run) -> RunRef:
    return run._ref


def key_of(run: Run) -> str:
    """Equal for all of this process's handles on one run."""
    return run._key


def member_of(run: Run) -> Member:
    """The process joins the run, if it has not yet."""
    return run._member()


def joined_member(run: Run) -> Member | None:
    return members.get(run._key)

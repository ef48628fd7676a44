"""What to tell the user of a failure."""

from ..backends import BackendError


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"

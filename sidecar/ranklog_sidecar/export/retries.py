"""How long to wait after a failure, and what to tell the user meanwhile."""

import random

from ..backends import BackendError


def back_off(failures: int, longest: float) -> float:
    """Exponential, with jitter so that a lab's runs do not return to a recovering vendor together."""
    return min(longest, 0.5 * 1.5 ** min(failures, 30)) * random.uniform(0.5, 1.0)


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"

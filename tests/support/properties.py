"""Hypothesis's settings. CI tries the same few examples each time, and `make soak` explores and shrinks."""

import os

from hypothesis import HealthCheck, Phase, settings


def examples(in_ci):
    """SOAK multiplies their number."""
    soak = int(os.environ.get("SOAK", 0))
    return settings(
        max_examples=in_ci * max(1, soak),
        derandomize=not soak,
        database=None,
        phases=[Phase.generate, Phase.shrink] if soak else [Phase.generate],
        deadline=None,
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
    )

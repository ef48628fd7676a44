"""What a job keeps from a vendor by that vendor's own switches. The journal still gets all of it."""

from typing import Annotated

from msgspec import Meta, Struct

from .fields import Count, ShortText

CONSOLE = "console"
ARGUMENTS = "arguments"
"""The command without its first word."""
GIT = "git_commit", "git_branch", "git_remote"
MACHINE = "command", "executable", "host", "os", "python", "user"
CPU_FIGURES = "cpu_percent", "memory_percent", "memory_bytes"
MORE_FIGURES = {
    "memory_available_bytes": "memory_bytes",
    "gpu.memory_percent": "gpu.memory_bytes",
    "gpu.memory_busy_percent": "gpu.percent",
    "gpu.power_percent": "gpu.watts",
}
"""Each is withheld with the figure beside it."""
DISK = "disk"
NETWORK = "network"
PROCESS = "process"
"""Each stands for all figures whose names begin with it."""
GPU_FIGURES = "gpu.percent", "gpu.memory_bytes", "gpu.watts", "gpu.celsius"


class Privacy(Struct, frozen=True, omit_defaults=True):
    """One process's switches for one vendor."""

    withheld: Annotated[tuple[ShortText, ...], Meta(max_length=64)] = ()
    """The console, facts of the job's description, and system figures."""
    replaced: Annotated[dict[ShortText, ShortText], Meta(max_length=64)] = {}
    """Facts for which the job gave other text. `program` is the first word of the command."""
    ignored_files: Annotated[tuple[ShortText, ...], Meta(max_length=1024)] = ()
    """Globs, in which no wildcard matches a slash."""
    gpus: Annotated[tuple[Count, ...], Meta(max_length=1024)] = ()
    """The only ones whose figures are sent, if any are named."""

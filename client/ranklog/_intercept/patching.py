"""Patches an SDK that has just been imported, or says why it is left alone."""

import contextlib
import importlib
import importlib.util
import os
import re
from contextlib import AbstractContextManager
from typing import Any

from .._backends import installed
from .._run import spawning
from . import ignored

_VERSIONS = {"wandb": ((0, 21), (1,)), "comet_ml": ((3, 53), (4,))}
"""From the oldest that has been tried, to the next major one."""
_CHANGES_THE_RUN = "WANDB_SILENT", "COMET_DISABLE_AUTO_LOGGING", "COMET_AUTO_LOG_ENV_DETAILS"


def silence_telemetry() -> None:
    for backend in installed.AUTOMATIC.values():
        for name, value in backend.environment.items():
            if name not in _CHANGES_THE_RUN:
                os.environ.setdefault(name, value)


def patch(sdk: Any) -> None:
    """Each of our modules reads all that it needs of its SDK first, and changes nothing if that fails."""
    name = sdk.__name__
    if name == "wandb" and not hasattr(sdk, "init"):  # a folder of old runs, where the SDK is not installed
        return
    version = str(getattr(sdk, "__version__", ""))
    try:
        if name in _VERSIONS:
            oldest, beyond = _VERSIONS[name]
            if not oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < beyond:
                raise ValueError(f"ranklog knows {'.'.join(map(str, oldest))} and later, below {beyond[0]}")
        ours = {"wandb": "wandb.sdk", "comet_ml": "comet_sdk"}.get(name, "tensorboard")
        importlib.import_module(f"{__package__}.{ours}").patch(sdk)
    except Exception as error:  # an SDK that has changed may raise anything, and the script must still run
        ignored.left_alone(f"{name} {version}".strip(), error)


def carrying_closures(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AbstractContextManager[None]:
    """For one call of torch's `start_processes`. Only what pickle would refuse goes by value."""
    if importlib.util.find_spec("cloudpickle") is None:
        return contextlib.nullcontext()
    return spawning.carrying_closures(dict(zip(("fn", "args"), args, strict=False)) | kwargs, only_local=True)

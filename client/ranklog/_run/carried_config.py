"""A config that outlives its process holds no secret, and the script still reads its own true values."""

import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import structs

from .._base import masking, suppress, warn_once
from .._base.secret_names import words_of
from .._contract.limits import Limits
from .._contract.protocol import RunSpec
from .._log.config import to_setting

_MASK_ALONE = re.compile(r"(?<![*\w\n])\*{3}(?![*\w])")  # and not Markdown's
_PICKLERS = "ranklog.", "cloudpickle", "ray.cloudpickle", "joblib.externals.cloudpickle", "dill", "pickle"
_SENDERS = {
    "copy",
    "joblib.externals.loky.backend.reduction",
    "multiprocessing.popen_forkserver",
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.reduction",
    "ray._private.serialization",
    "torch.distributed.distributed_c10d",
}
"""What these pickle goes to another of the job's processes, or to this one. Any other pickle may be a checkpoint."""


def plain_entries(config: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    entries = {}
    for key, value in config.items():
        with suppress(Exception):  # counted when it was set
            entries[str(key)] = to_setting(value, limits)
    return entries


def learn_secrets(config: Mapping[Any, Any]) -> None:
    masking.learn(plain_entries(config, Limits.from_environment()))


def masked_labels(spec: RunSpec, keys: Iterable[str]) -> RunSpec:
    """A script may build its run's name or notes from its config, so call `learn_secrets` first."""
    masking.remember(keys)
    return structs.replace(
        spec,
        name=masking.mask_label(spec.name, 256),
        tags=tuple(masking.mask_label(tag, 1024) for tag in spec.tags),
        group=masking.mask_label(spec.group, 256),
        notes=masking.mask_label(spec.notes, 16_384),
        job_type=masking.mask_label(spec.job_type, 256),
    )


def for_pickle(config: Mapping[str, Any]) -> dict[str, Any]:
    """Call it while pickling. Entries that hold no secret stay as they are."""
    if _is_being_sent():
        return dict(config)
    plain = plain_entries(config, Limits.from_environment())
    changed = {key: masked for key, masked in masking.mask_settings(plain).items() if masked != plain[key]}
    return dict(config) | changed


def restored(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, with each masked value taken from this process's argument or variable of the same name."""
    lacking: list[str] = []
    entries = {key: _restore(key, value, lacking) for key, value in config.items()}
    if lacking:
        names = ", ".join(lacking)
        warn_once(("lacking", names), f"a stored config holds no secret, so {names} is masked until the script sets it")
    return entries


def holds_mask(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(holds_mask, value.values()))
    if isinstance(value, list):
        return any(map(holds_mask, value))
    return isinstance(value, str) and bool(_MASK_ALONE.search(value))


def _restore(path: str, value: Any, lacking: list[str]) -> Any:
    if not holds_mask(value):
        return value
    if isinstance(value, dict):
        return {key: _restore(f"{path}.{key}", item, lacking) for key, item in value.items()}
    for name, given in [*masking.named_arguments(sys.argv), *os.environ.items()]:
        if words_of(name) == words_of(path) and masking.mask_settings({path: given})[path] == value:
            return given
    lacking.append(path)
    return value


def _is_being_sent() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((module for module in modules if not module.startswith(_PICKLERS)), None) in _SENDERS

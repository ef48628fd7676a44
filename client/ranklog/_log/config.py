"""Turns a user's config or summary entry into plain data."""

import math
import numbers
import os
import re
import sys
import types
from collections.abc import Mapping, Set
from typing import Any

from .._base import suppress
from .._contract.checks import checked_setting
from .._contract.limits import Limits
from . import dtensor

_MOST_CONFIG_ITEMS = 1000


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, Namespace, dataclass, named tuple, pydantic model or OmegaConf node."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and isinstance(value, omegaconf.DictConfig):
        return dict(_resolved(value))
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    argparse = sys.modules.get("argparse")
    if isinstance(value, types.SimpleNamespace) or (argparse and isinstance(value, argparse.Namespace)):
        return vars(value)
    if (dataclasses := sys.modules.get("dataclasses")) and dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    for method in ("model_dump", "_asdict", "to_dict"):
        if callable(getattr(type(value), method, None)) and isinstance(fields := getattr(value, method)(), Mapping):
            return fields
    return None


def _resolved(node: Any, above: tuple[int, ...] = ()) -> Any:
    """An OmegaConf node as dicts and lists. Only an entry that cannot be resolved stays as it was written."""
    omegaconf = sys.modules["omegaconf"]
    with suppress(omegaconf.errors.OmegaConfBaseException, RecursionError):
        return omegaconf.OmegaConf.to_container(node, resolve=True)
    entries = omegaconf.OmegaConf.to_container(node, resolve=False)
    above = (*above, id(node))
    keys = list(entries) if isinstance(entries, dict) else range(len(entries))
    for key in keys:
        with suppress(omegaconf.errors.OmegaConfBaseException):
            value = node[key]
            if not omegaconf.OmegaConf.is_config(value):
                entries[key] = value
            elif id(value) not in above:
                entries[key] = _resolved(value, above)
    return entries


def to_setting(value: Any, limits: Limits) -> Any:
    return checked_setting(value, limits, _simplify)


def _simplify(value: Any) -> Any:
    """A dict, a list, a number, or text with no memory address in it, which would make ranks' configs differ."""
    if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
        if math.prod(value.shape) > _MOST_CONFIG_ITEMS:
            return f"{type(value).__name__} of shape {tuple(value.shape)}"
        items = dtensor.whole(value).tolist()
        return float(items) if type(items) is type(value) else items
    if (fields := as_mapping(value)) is not None:
        return fields
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Set):
        return sorted(value, key=repr)  # the same order on every rank
    if type(value).__name__ == "ListConfig":
        return _resolved(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))

"""Makes the daemon reduce Lightning's `self.log` values as `sync_dist=True` would have."""

import weakref
from collections.abc import Mapping
from typing import Any

from .._base import warn_once
from .._contract.records import Define, Reducer
from .._run.access import member_of
from .._run.handle import Run
from .._run.member import Member

_LONGEST_PATTERN = 1024
_defined: weakref.WeakKeyDictionary[Member, dict[str, Reducer]] = weakref.WeakKeyDictionary()


def by_weight(run: Run, trainer: Any, metrics: Mapping[str, Any]) -> dict[float, dict[str, Any]]:
    """Define each key's reduction, and group the values by this rank's weight in their mean."""
    weights: dict[str, float] = {}
    try:
        for key, result in _results(trainer, metrics).items():
            meta = result.meta
            reducer = _reducer(result)
            _define(run, key, reducer)
            is_epoch = meta.on_epoch and key == _key_of(trainer._results, result, on_step=False)
            if is_epoch and reducer == "mean" and result.is_tensor and not meta.sync.should:
                weights[key] = float(result.cumulated_batch_size) or 1.0
    except Exception as error:  # it reads Lightning's internals
        warn_once("reduce_fx", f"cannot tell how self.log reduces its values, so ranks are averaged: {error!r}")
    groups: dict[float, dict[str, Any]] = {1.0: {}}  # first, since it holds `epoch`, a likely step metric
    for key, value in metrics.items():
        groups.setdefault(weights.get(key, 1.0), {})[key] = value
    return {weight: group for weight, group in groups.items() if group}


def _results(trainer: Any, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """What Lightning keeps for each of the keys, under the names with `_step`, `_epoch` or a dataloader's number."""
    results = trainer._results
    found = {}
    for result in (results or {}).values():
        for on_step in (True, False):
            key = _key_of(results, result, on_step=on_step)
            if key in metrics and result.meta.logger and not (result.has_reset and key in found):
                found[key] = result
    return found


def _key_of(results: Any, result: Any, *, on_step: bool) -> Any:
    """The key under which Lightning logs the result at a step, or at the end of an epoch."""
    _, forked_name = results._forked_name(result, on_step)
    return forked_name


def _reducer(result: Any) -> Reducer:
    meta = result.meta
    if meta.sync.rank_zero_only:
        return "first"
    if meta.sync.should or not result.is_tensor:  # equal on all ranks, and the mean keeps it so
        return "mean"
    if meta.is_sum_reduction:
        return "sum"
    if meta.is_max_reduction:
        return "max"
    if meta.is_min_reduction:
        return "min"
    return "mean"


def _define(run: Run, key: str, reducer: Reducer) -> None:
    defined = _defined.setdefault(member_of(run), {})
    if key not in defined:
        defined[key] = reducer
        member = member_of(run)
        if not member.ref.disabled and len(key) <= _LONGEST_PATTERN:
            member.output.write(Define(*member.output.stamp(), key, reducer, default=True))
    if defined[key] != reducer:
        warn_once(
            (run.id, key),
            f"the ranks' values of {key!r} are reduced by {defined[key]!r}, as at first. "
            "Log it with the same reduce_fx and sync_dist everywhere.",
        )

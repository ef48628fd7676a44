"""Where torch calls in: a wrapper's birth and its forward, an optimizer's step, and a loader's batches."""

import functools
import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ..._base import suppress, torch_compile, warn_once
from . import models, outlet, passes
from .looks import Watched
from .models import Wrapped

_READING = "_ranklog_reading"

_is_installed = _has_given_up = False
_may_have_missed = False
"""Wrappers may have been made before the hooks were there."""
_is_compiling: Callable[[], bool] = bool
_wrapped: weakref.WeakKeyDictionary[Any, Watched] = weakref.WeakKeyDictionary()
_sharded: list[Watched] = []
_stepped_by: weakref.WeakKeyDictionary[Any, list[Watched]] = weakref.WeakKeyDictionary()


def install() -> None:
    global _is_installed, _is_compiling, _may_have_missed
    if _is_installed:
        return
    with suppress(AttributeError, KeyError):  # a torch with no such parts, or one that is still being imported
        torch = sys.modules["torch"]
        optimizers = sys.modules["torch.optim.optimizer"]
        wrapper = torch.nn.parallel.DistributedDataParallel
        iterator = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
        _may_have_missed = torch.distributed.is_initialized()
        _is_compiling = torch.compiler.is_compiling
        _is_installed = True
        _follow(wrapper, "__init__", _wrapper_made)
        _follow(wrapper, "_pre_forward", _forwarding)
        _follow(iterator, "_reset", _pass_begins)
        _follow(iterator, "_next_index", _indices_drawn)
        _follow(iterator, "__next__", _batch_given)
        optimizers.register_optimizer_step_pre_hook(_before_step)
        optimizers.register_optimizer_step_post_hook(_after_step)
        torch_compile.tell_torch()


def _follow(owner: type, name: str, note: Callable[..., None]) -> None:
    """After each call of the method, `note` gets the object and the result."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def followed(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if not _is_compiling():
            _shielded(note, self, result)
        return result

    setattr(owner, name, torch_compile.uncompiled(followed))


@torch_compile.uncompiled
def _before_step(optimizer: Any, args: object, kwargs: object) -> None:
    if not _is_compiling():
        _shielded(_stepping, optimizer)


@torch_compile.uncompiled
def _after_step(optimizer: Any, args: object, kwargs: object) -> None:
    if not _is_compiling():
        _shielded(_stepped, optimizer)


def _shielded(note: Callable[..., None], *args: Any) -> None:
    global _has_given_up
    if not _has_given_up:
        try:
            note(*args)
        except Exception as error:  # it reads torch's private names, and training must never meet their changes
            _has_given_up = True
            if outlet.listeners:
                warn_once("training", f"cannot compare this rank's training with the others' ({error!r})")


def _wrapper_made(wrapper: Any, _: None = None) -> None:
    if wrapper not in _wrapped and wrapper.process_group.size() > 1:
        _wrapped[wrapper] = Watched(Wrapped(wrapper))
        _stepped_by.clear()
        passes.note_new_model()


def _forwarding(wrapper: Any, inputs: object) -> None:
    if sys.modules["torch"].is_grad_enabled():
        if wrapper not in _wrapped:
            _wrapper_made(wrapper)
        if watched := _wrapped.get(wrapper):
            watched.before_forward(syncs=wrapper.require_backward_grad_sync)
            passes.note_inputs(inputs)


def _stepping(optimizer: Any) -> None:
    if (stepped := _stepped_by.get(optimizer)) is None:
        stepped = _stepped_by[optimizer] = _models_of(optimizer)
    for watched in stepped:
        if watched.model.group is not None:
            watched.before_step(optimizer)


def _stepped(optimizer: Any) -> None:
    alive = (watched for watched in _stepped_by.get(optimizer, ()) if watched.model.group is not None)
    if stepped := [watched for watched in alive if watched.after_step(optimizer)]:
        passes.note_step(stepped)


def _models_of(optimizer: Any) -> list[Watched]:
    """In the order of the optimizer's parameters."""
    if not sys.modules["torch.distributed"].is_initialized():
        return []
    _find_missed()
    tensors = models.tensors_of(optimizer)
    _sharded[:] = [watched for watched in _sharded if watched.model.group is not None]
    owners = {key: watched for watched in (*_wrapped.values(), *_sharded) for key in watched.model.own_ids()}
    for model in models.sharded_models([tensor for tensor in tensors if id(tensor) not in owners]):
        if model.group.size() > 1:
            _sharded.append(Watched(model))
            owners |= dict.fromkeys(model.own_ids(), _sharded[-1])
    found = list(dict.fromkeys(owners[id(tensor)] for tensor in tensors if id(tensor) in owners))
    outside = [tensor for tensor in tensors if id(tensor) not in owners and not hasattr(tensor, "device_mesh")]
    if found and outside and isinstance(found[0].model, Wrapped):
        found[0].model.add_outside(outside)
    return found


def _find_missed() -> None:
    global _may_have_missed
    if _may_have_missed:
        _may_have_missed = False
        kind = sys.modules["torch"].nn.parallel.DistributedDataParallel
        for each in gc.get_referrers(kind, *kind.__subclasses__()):
            if issubclass(type(each), kind) and "reducer" in vars(each):
                _wrapper_made(each)


def _reading_of(iterator: Any) -> passes.Reading:
    if (reading := vars(iterator).get(_READING)) is None:
        reading = vars(iterator)[_READING] = passes.Reading()
    return reading  # type: ignore[no-any-return]


def _pass_begins(iterator: Any, _: None) -> None:
    vars(iterator).pop(_READING, None)


def _indices_drawn(iterator: Any, indices: object) -> None:
    if iterator._world_size > 1 and len(drawn := _reading_of(iterator).drawn_indices) < passes.MOST_BATCHES:
        drawn.append(indices)


def _batch_given(iterator: Any, batch: object) -> None:
    if iterator._world_size > 1:
        _reading_of(iterator).note_batch(iterator, batch)

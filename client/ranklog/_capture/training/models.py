"""The models that ranks train together, and which of their parameters should be equal. All is held weakly.

A parameter is known by its id, since torch cannot swap one that has a weak reference.
"""

import gc
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from .prints import Parameter, can_print

_EXACT_HOOKS = "default_hooks", "powerSGD_hook"
"""Those of torch's communication hooks that leave every rank with the same gradients."""
_MOST_SEARCHES = 4

_searches = 0


class Wrapped:
    """A `DistributedDataParallel`."""

    has_wrapper = True

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = weakref.ref(wrapper)
        self._trained = {id(each) for each in wrapper.module.parameters() if each.requires_grad}
        self._outside: dict[int, str] = {}

    @property
    def group(self) -> Any:
        wrapper = self._wrapper()
        return wrapper.process_group if wrapper is not None else None

    @property
    def should_agree(self) -> bool:
        """After a `join()` the ranks' optimizers have taken different steps, and an unknown hook may average less."""
        if (wrapper := self._wrapper()) is None or wrapper._join_config.enable:
            return False
        origins = (getattr(hook, "__module__", "") for hook, _ in getattr(wrapper, "_comm_hooks", ()))
        is_exact = all(origin.startswith("torch.") and origin.endswith(_EXACT_HOOKS) for origin in origins)
        return is_exact and not getattr(wrapper, "_use_python_reducer", False)

    def own_ids(self) -> set[int]:
        wrapper = self._wrapper()
        return set(map(id, wrapper.module.parameters())) if wrapper is not None else set()

    def add_outside(self, tensors: list[Any]) -> None:
        """Its optimizer trains these too. A module that knows its rank holds a shard, as a sharded classifier does."""
        names = {id(tensor): f"an unnamed tensor of shape {list(tensor.shape)}" for tensor in tensors}
        sharded = {id(each) for each in tensors if not {"tensor_model_parallel", "expert"}.isdisjoint(vars(each))}
        if (modules := all_modules()) is None:
            return
        for module in modules:
            if {"rank", "world_size"} & vars(module).keys():
                sharded.update(map(id, module.parameters()))
            for name, tensor in module._parameters.items():
                if id(tensor) in names:
                    names[id(tensor)] = f"{type(module).__name__}.{name}"
        self._outside |= {key: name for key, name in names.items() if key not in sharded}

    def parameters(self, optimizer: Any) -> Iterator[Parameter]:
        if (wrapper := self._wrapper()) is None:
            return
        for name, tensor in wrapper.module.named_parameters():
            if tensor.requires_grad and not {name, f".{name}"} & wrapper.parameters_to_ignore and can_print(tensor):
                yield Parameter(name, tensor, "synchronised" if id(tensor) in self._trained else "thawed")
        if not (self._outside and optimizer):
            return
        for tensor in tensors_of(optimizer):
            if id(tensor) in self._outside and can_print(tensor):
                yield Parameter(self._outside[id(tensor)], tensor, "outside")


class Sharded:
    """A model of FSDP2. Its shards differ. With HSDP each has replicas, along the mesh's first dimension."""

    has_wrapper = False

    def __init__(self, root: Any, mesh: Any) -> None:
        self._root = weakref.ref(root)
        self._group = weakref.ref(mesh.get_group(0))

    @property
    def group(self) -> Any:
        return self._group() if self._root() is not None else None

    @property
    def should_agree(self) -> bool:
        """Local SGD switches the exchange between replicas off."""
        if (root := self._root()) is None:
            return False
        state = root._get_fsdp_state()
        groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
        return all(group is None or group.all_reduce_grads for group in groups)

    def own_ids(self) -> set[int]:
        root = self._root()
        return set(map(id, root.parameters())) if root is not None else set()

    def parameters(self, optimizer: Any) -> Iterator[Parameter]:
        if (root := self._root()) is None:
            return
        for name, tensor in root.named_parameters():
            if tensor.requires_grad and self._is_replica(tensor) and can_print(shard := tensor._local_tensor):
                yield Parameter(name, shard)

    def _is_replica(self, tensor: Any) -> bool:
        pattern = [placement.is_replicate() for placement in getattr(tensor, "placements", ())]
        return pattern[:2] == [True, False] and tensor.device_mesh.get_group(0) is self.group


Model = Wrapped | Sharded


def tensors_of(optimizer: Any) -> list[Any]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"] if tensor.requires_grad]


def sharded_models(tensors: list[Any]) -> Iterator[Sharded]:
    """Those that hold some of these tensors."""
    meshes = {id(tensor): tensor.device_mesh for tensor in tensors if hasattr(tensor, "device_mesh")}
    if not meshes:
        return
    for module in all_modules() or []:
        is_root = hasattr(type(module), "_get_fsdp_state") and module._get_fsdp_state()._is_root
        if is_root and (own := [meshes[id(tensor)] for tensor in module.parameters() if id(tensor) in meshes]):
            yield Sharded(module, own[0])


def all_modules() -> list[Any] | None:
    """It takes tens of milliseconds, so a script that makes optimizers without end soon gets None."""
    global _searches
    if (_searches := _searches + 1) > _MOST_SEARCHES:
        return None
    base = sys.modules["torch"].nn.Module
    return [each for each in gc.get_objects() if issubclass(type(each), base) and "_parameters" in vars(each)]


def may_share_batches(group: Any) -> bool:
    """Whether another group joins some of its ranks, as that of sequence parallelism does."""
    dist = sys.modules["torch.distributed"]
    own = set(dist.get_process_group_ranks(group))
    others = (each for each in list(dist.distributed_c10d._world.pg_names) if each not in (group, dist.group.WORLD))
    alike = (other for other in others if dist.get_backend(other) == dist.get_backend(group))
    return any(len(own.intersection(dist.get_process_group_ranks(other))) > 1 for other in alike)

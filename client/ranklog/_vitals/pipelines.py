"""Finds which stage of a pipeline this process holds, so that ranks of different stages are not averaged.

A script never has to say so: its pipeline library knows, or the name of its process group tells.
"""

import functools
import gc
import sys
from typing import Any, NamedTuple

from .._base import import_hook, patches


class _Library(NamedTuple):
    """Where a library defines its stages, and the attribute that numbers them."""

    module: str
    stage_class: str
    number: str


_LIBRARIES = (
    _Library("torch.distributed.pipelining.stage", "_PipelineStageBase", "stage_index"),
    _Library("deepspeed.runtime.pipe.module", "PipelineModule", "stage_id"),
)
# Those of a device mesh's dimension "pp", as in torchtitan, and of Megatron.
_GROUPS = "mesh_pp", "PIPELINE_MODEL_PARALLEL_GROUP"

_held: set[int] = set()
_hooked: set[_Library] = set()


def watch() -> None:
    """Note the stages that exist now, and those that are made from now on."""
    _held.clear()
    for library in _LIBRARIES:
        if stage_class := getattr(sys.modules.get(library.module), library.stage_class, None):
            for stage in gc.get_referrers(*_with_subclasses(stage_class)):
                if issubclass(type(stage), stage_class):
                    _note(library, stage)
        if library not in _hooked and patches.is_on("pipelines"):
            _hooked.add(library)
            import_hook.when_imported(library.module, functools.partial(_patch, library))


def last_stage() -> int | None:
    """The last of this process's stages, of which an interleaved schedule gives it several. None with no pipeline."""
    if _held:
        return max(_held)
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    for group in list(getattr(getattr(c10d, "_world", None), "pg_names", ())):
        if getattr(group, "group_desc", None) in _GROUPS:
            return int(group.rank())
    return None


def _patch(library: _Library, module: Any) -> None:
    if (stage_class := getattr(module, library.stage_class, None)) is None:
        return
    construct = stage_class.__init__

    @functools.wraps(construct)
    def construct_and_note(stage: Any, *args: Any, **kwargs: Any) -> None:
        construct(stage, *args, **kwargs)
        _note(library, stage)

    stage_class.__init__ = construct_and_note


def _note(library: _Library, stage: Any) -> None:
    number = getattr(stage, library.number, None)
    if isinstance(number, int) and number >= 0:
        _held.add(number)


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for child in children for each in _with_subclasses(child))]

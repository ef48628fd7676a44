"""Tells from the names of its files and functions what a stack is doing. No I/O."""

import functools
import re
from collections.abc import Iterable
from typing import Literal

from ..._contract.time_use import Use

Doing = Use | Literal["backward"]
"""A backward pass may be waiting for the other ranks' gradients, which only torch's flight recorder tells."""

_STRONGEST_FIRST: tuple[Doing, ...] = "compile", "checkpoint", "evaluation", "waiting", "data", "backward"
_FILES: dict[Doing, tuple[str, ...]] = {
    "checkpoint": ("/torch/distributed/checkpoint/", "/callbacks/model_checkpoint.py"),
    "evaluation": ("/loops/evaluation_loop.py",),
    "data": ("/torch/utils/data/", "/torchdata/", "/webdataset/", "/accelerate/data_loader.py"),
    "backward": ("/torch/autograd/graph.py",),
}
_IN_TORCH: dict[tuple[str, str], Doing] = {
    ("serialization.py", "save"): "checkpoint",
    ("__init__.py", "compile"): "compile",
    ("_dynamo/convert_frame.py", "_compile"): "compile",
    ("_inductor/compile_fx.py", "compile_fx"): "compile",
    ("_inductor/runtime/triton_heuristics.py", "autotune_to_one_config"): "compile",
}
# These are compiled at their first use, so that a rank starts sooner.
_WAITS = r"(all_|reduce|broadcast|gather|scatter|barrier|monitored_barrier|send$|recv).*"
_SAVES = r"_*(save|dump|write)(_\w*(checkpoint|ckpt|model|state|weights|pretrained|snapshot|file)\w*)?"
_EVALUATES = r"_*(\w+_)?(eval|evaluate|evaluation|validate|validation|valid|val|test|estimate_loss)(_\w+)?"
_LOADS = r"_*((get|next|load|fetch|read|sample)_(\w+_)?(batch|data|sample)\w*|collate\w*)|__(next|iter)__"


def doing(functions: Iterable[tuple[str, str]], *, is_evaluating: bool, is_in_a_pause: bool) -> Doing:
    """Each function is its file and its name."""
    found = {_meaning(file, name) for file, name in functions}
    if is_evaluating and "backward" not in found:
        found.add("evaluation")
    if not is_in_a_pause:
        found.discard("evaluation")
    return next((each for each in _STRONGEST_FIRST if each in found), "training")


@functools.lru_cache(maxsize=8192)
def _meaning(file: str, name: str) -> Doing | None:
    if name == "<module>":  # it is being imported
        return None
    if known := next((each for each, parts in _FILES.items() if any(part in file for part in parts)), None):
        return known
    if file.endswith("/distributed_c10d.py"):
        return "waiting" if re.fullmatch(_WAITS, name) else None
    if "/torch/" in file:  # elsewhere in torch, such a name means something else
        return _IN_TORCH.get((file.rpartition("/torch/")[2], name))
    if re.fullmatch(_SAVES, name) and name not in ("write", "_write", "dump"):
        return "checkpoint"
    if re.fullmatch(_EVALUATES, name) and "train" not in name and name != "literal_eval":
        return "evaluation"
    return "data" if re.fullmatch(_LOADS, name) else None

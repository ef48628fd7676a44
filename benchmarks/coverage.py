"""What interception does with eight libraries' tracker calls.  python -m benchmarks.coverage [EXTRA_SITE_DIR]"""

from __future__ import annotations

import ast
import importlib.metadata
import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.lab import QUIET

os.environ.update(QUIET)  # before the SDKs are imported

import comet_ml
import tensorboardX
import wandb

from ranklog._intercept import comet_sdk, wandb_run, wandb_sdk
from ranklog._log import wandb_objects
from ranklog._run import wandb_calls

LIBRARIES = "lightning", "transformers", "accelerate", "catalyst", "timm", "trl", "torchtune", "ultralytics"
CARRIED, SDK, NOT_CARRIED = STATUSES = "Carried", "Real SDK", "Not carried"
MENTIONS = {"W&B": r"\bwandb\b", "Comet": r"\bcomet_ml\b", "TensorBoard": r"SummaryWriter|TensorBoardLogger\("}
# What the libraries call each SDK's module, and its run, experiment or writer.
MODULES = {"W&B": "_?wandb|wb|logging_backend", "Comet": "comet_ml", "TensorBoard": "tensorboard"}
HANDLES = {
    "W&B": "run|_?experiment",
    "Comet": "_?experiment|writer|get_running_experiment",
    "TensorBoard": r"\w*writer|WRITER|_?experiment|loggers?",
}


def last_name(node: ast.expr) -> str:
    """`run` for `self.run`, `run()` and `run[key]`."""
    if isinstance(node, ast.Call | ast.Subscript):
        return last_name(node.func if isinstance(node, ast.Call) else node.value)
    return str(getattr(node, "attr", getattr(node, "id", "")))


def uses(file: Path) -> Iterator[tuple[str, str, str, list[str]]]:
    """The tracker, receiver, attribute and keywords. In a file with several trackers, each class must name its own."""
    text = file.read_text(encoding="utf-8")
    trackers = [tracker for tracker, pattern in MENTIONS.items() if re.search(pattern, text)]
    for scope in ast.parse(text).body if trackers else ():
        source, nodes = ast.unparse(scope), list(ast.walk(scope))
        keywords = {node.func: [k.arg for k in node.keywords if k.arg] for node in nodes if isinstance(node, ast.Call)}
        for tracker in trackers:
            if len(trackers) == 1 or re.search(MENTIONS[tracker], source):
                for node in nodes:
                    if isinstance(node, ast.Attribute):
                        yield tracker, last_name(node.value), node.attr, keywords.get(node, [])


def of_wandb_run(name: str) -> str | None:
    if name == "summary":  # an attribute of the instance
        return CARRIED
    if not hasattr(wandb_run.WandbRun, name):  # it inherits every name of the SDK's class
        return None
    if name in ("use_artifact", "use_model", "restore"):  # ours, but they fetch through the SDK
        return SDK
    ours: Any = vars(wandb_run.WandbRun).get(name)
    is_stub = "_not_carried" in getattr(getattr(ours, "fget", ours), "__qualname__", "")
    return NOT_CARRIED if is_stub or ours is None else CARRIED


def of_wandb(name: str) -> str | None:
    if name in wandb_run._ON_THE_MODULE:
        return of_wandb_run(name)
    if (found := getattr(wandb, name, None)) is None or inspect.ismodule(found):
        return CARRIED if name == "run" else None
    if isinstance(found, type) and issubclass(found, wandb.sdk.data_types.base_types.wb_value.WBValue):
        return CARRIED if f'"{name}" in kinds' in inspect.getsource(wandb_objects.to_media) else NOT_CARRIED
    is_replaced = getattr(found, "__module__", "").startswith("ranklog")
    return CARRIED if is_replaced or name in ("Artifact", "finish", "plot_table") else SDK  # these end in WandbRun


def of_experiment(name: str) -> str | None:
    if name in comet_sdk._NOT_CARRIED:
        return NOT_CARRIED
    if hasattr(comet_ml.Experiment, name) or name == "project_name":
        return SDK if name == "get_artifact" else CARRIED
    return None


def of_comet(name: str) -> str | None:
    if not callable(found := getattr(comet_ml, name, None)):
        return None
    is_experiment = getattr(found, "_start", None) is comet_sdk._start
    return CARRIED if is_experiment or name in ("start", "get_running_experiment", "ExperimentConfig") else SDK


def of_writer(name: str) -> str | None:
    """ranklog hears what passes through `FileWriter.add_summary`. The rest is only in the event file."""
    if not (method := getattr(tensorboardX.SummaryWriter, name, None) or getattr(tensorboardX.FileWriter, name, None)):
        return None
    return CARRIED if re.search(r"add_summary\(|\.add_image\(", inspect.getsource(method)) else SDK


def calls(folders: list[Path]) -> dict[str, dict[str, str]]:
    """For each tracker, the status of every name that is used."""
    of_module = {"W&B": of_wandb, "Comet": of_comet, "TensorBoard": lambda _: None}
    of_handle = {"W&B": of_wandb_run, "Comet": of_experiment, "TensorBoard": of_writer}
    product = "".join(map(inspect.getsource, (wandb_run, wandb_calls)))
    ignored = re.findall(r'_ignore\("(?:wandb\.)?(\w+)\((\w+)=', product)
    ignored += [("init", keyword) for keyword in wandb_sdk._NOT_CARRIED]
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for file in (file for folder in folders for file in folder.rglob("*.py")):
        for tracker, receiver, name, keywords in uses(file):
            for aliases, judge in ((MODULES, of_module), (HANDLES, of_handle)):
                if re.fullmatch(aliases[tracker], receiver) and (status := judge[tracker](name)):
                    found[tracker][name] = status
                    found[tracker] |= {f"{name}({k}=)": NOT_CARRIED for k in keywords if (name, k) in ignored}
    return found


def main(extra: list[str]) -> None:
    wandb_sdk.patch(wandb)
    comet_sdk.patch(comet_ml)
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("wandb", "comet_ml", "tensorboardX")))
    print(f"\n| Library | Tracker | Names | {' | '.join(STATUSES)} |\n|---|---|--:|---|---|---|")
    for library in LIBRARIES:
        if not (installed := next(importlib.metadata.distributions(name=library, path=[*extra, *sys.path]), None)):
            print(f"{library} is not installed, and is left out", file=sys.stderr)
            continue
        folders = [library, "recipes"] if library == "torchtune" else [library]
        found = calls([Path(str(installed.locate_file(folder))) for folder in folders])
        for tracker in filter(found.get, MENTIONS):
            names = sorted(found[tracker], key=lambda name: (name.lower(), name))
            groups = [[f"`{name}`" for name in names if found[tracker][name] == status] for status in STATUSES]
            cells = [f"{len(group)}: {', '.join(group)}" if group else "0" for group in groups]
            print(f"| {library} {installed.version} | {tracker} | {len(names)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Hears what a SummaryWriter writes, of torch or of tensorboardX. Its files are written as before."""

import functools
import importlib
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base import import_hook, warn_once
from .._log import media

WRITERS = "torch.utils.tensorboard.writer", "tensorboardX.writer"
_MOST_BINS = 512


class Written(NamedTuple):
    """One summary."""

    root: str
    """The folder that all the writers of one training share."""
    step: int | None
    values: dict[str, Any]
    hparams: dict[str, Any]
    others: list[str]
    """The kinds that ranklog has no counterpart for."""


listeners: list[Callable[[Written], None]] = []


class _Folders:
    """Names a writer's values as W&B does: by its folder's path from the root."""

    def __init__(self) -> None:
        self._open: dict[int, str] = {}
        self._root: str | None = None

    def opened(self, writer: Any) -> None:
        folder = os.path.abspath(writer.get_logdir())
        if not self._open and self._root and os.path.commonpath([self._root, folder]) != self._root:
            self._root = None  # the next training has begun
        self._open[id(writer)] = folder

    def closed(self, writer: Any) -> None:
        self._open.pop(id(writer), None)

    def place(self, writer: Any) -> tuple[str, str]:
        """Return the root, and the prefix of the writer's keys."""
        folder = self._open.get(id(writer)) or os.path.abspath(writer.get_logdir())
        root = self._root = self._root or os.path.commonpath([folder, *self._open.values()])
        inner = os.path.relpath(folder, root)
        if inner == ".":
            return root, ""
        name = os.path.basename(folder) if inner.startswith("..") else inner
        return root, f"{name}/"


_folders = _Folders()


def listen(listener: Callable[[Written], None]) -> None:
    listeners.append(listener)
    for name in WRITERS:
        import_hook.when_imported(name, patch)


def patch(module: Any) -> None:
    files = module.FileWriter
    hooks: list[tuple[Any, str, Callable[..., None]]] = [
        (files, "__init__", lambda writer, *_, **__: _folders.opened(writer)),
        (files, "close", _folders.closed),
        (files, "add_summary", _hear),
        (files, "add_graph", lambda writer, *_, **__: _hear_of(writer, "add_graph")),
        (module.SummaryWriter, "add_embedding", lambda it, *_, **__: _hear_of(it._get_file_writer(), "add_embedding")),
    ]
    methods = [(kind, name, _followed_by(getattr(kind, name), hook)) for kind, name, hook in hooks]
    if not getattr(files, "ranklog_hears", False):
        files.ranklog_hears = True
        for method in methods:
            setattr(*method)


def _followed_by(method: Callable[..., Any], hook: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def both(writer: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(writer, *args, **kwargs)
        try:
            hook(writer, *args, **kwargs)
        except Exception as error:  # the event is in its file, and training goes on
            warn_once("tensorboard", f"a TensorBoard event is only in its file: {error}")
        return result

    return both


def _hear(writer: Any, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
    if not listeners:
        return
    root, prefix = _folders.place(writer)
    written = Written(root, None if global_step is None else int(global_step), {}, {}, [])
    for value in summary.value:
        kind = value.WhichOneof("value")
        plugin = value.metadata.plugin_data.plugin_name
        if plugin == "hparams":
            written.hparams.update(_hparams(writer, value.metadata.plugin_data.content))
        elif (item := _item(value, plugin if kind == "tensor" else kind)) is not None:
            written.values[prefix + value.tag] = item
        else:
            written.others.append(plugin or kind)
    for listener in list(listeners):
        listener(written)


def _hear_of(writer: Any, call: str) -> None:
    for listener in list(listeners):
        root, _ = _folders.place(writer)
        listener(Written(root, None, {}, {}, [call]))


def _item(value: Any, kind: str) -> Any:
    match kind:
        case "simple_value":
            return value.simple_value
        case "scalars":
            return next(iter([*value.tensor.float_val, *value.tensor.double_val]), None)
        case "text":
            return media.Text(b"".join(value.tensor.string_val).decode(errors="replace"))
        case "image":
            return media.Image(value.image.encoded_image_string)
        case "audio":
            return media.Audio(value.audio.encoded_audio_string)
        case "histo":
            return _histogram(value.histo)
    return None


def _histogram(histo: Any) -> media.Histogram:
    """Neighbouring buckets are merged where there are too many."""
    counts = list(histo.bucket)
    limits = list(histo.bucket_limit)
    width = max(1, math.ceil(len(counts) / _MOST_BINS))
    bins = [slice(start, start + width) for start in range(0, len(counts), width)]
    lowest_edge = min(histo.min, *limits[:1])
    upper_edges = [limits[buckets][-1] for buckets in bins]
    merged = [sum(counts[buckets]) for buckets in bins]
    return media.Histogram(np_histogram=(merged, [lowest_edge, *upper_edges]))


def _hparams(writer: Any, content: bytes) -> dict[str, Any]:
    is_torch = type(writer).__module__.startswith("torch.")
    name = "tensorboard.plugins.hparams.plugin_data_pb2" if is_torch else "tensorboardX.proto.plugin_hparams_pb2"
    given = importlib.import_module(name).HParamsPluginData.FromString(content).session_start_info.hparams
    return {key: getattr(value, kind) for key, value in given.items() if (kind := value.WhichOneof("kind"))}

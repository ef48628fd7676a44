"""Values as TensorBoard's summaries."""

import json
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from ranklog._base.nesting import dotted
from ranklog._contract.records import Media, RowValue

from ...model.jsonable import plain
from ...store.journal import DamageError
from .. import content
from ..interface import Target


class NotShownError(Exception):
    """TensorBoard has no view for it."""


def tagged(key: str, value: RowValue) -> list[tuple[str, float | str | Media]]:
    """Several media under one key each get a tag."""
    if not isinstance(value, list):
        return [(key, value)]
    return [(f"{key}/{number}" if len(value) > 1 else key, item) for number, item in enumerate(value)]


def of(target: Target, tag: str, item: float | str | Media) -> list[Any]:
    if isinstance(item, str):
        return [text(f"{tag}/text_summary", item)]
    if not isinstance(item, Media):
        return [Summary.Value(tag=tag, simple_value=item)]
    try:
        shown = _media(target, tag, item)
    except (FileNotFoundError, DamageError, ValueError, IndexError, TypeError) as error:  # a client may send anything
        raise NotShownError(str(error)) from None
    return [shown, text(f"{tag}/caption", item.caption)] if item.caption else [shown]


def text(tag: str, said: str) -> Any:
    """It is shown as Markdown, in which indented lines stay as they are."""
    block = "\n".join(f"    {line}" for line in said.split("\n"))
    plugin = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
    return Summary.Value(tag=tag, metadata=plugin, tensor=TensorProto(dtype="DT_STRING", string_val=[block.encode()]))


def hparams(config: Mapping[str, Any], started: float) -> Any:
    """With no experiment declared, every scalar is a metric. With no group named, each directory is a row."""
    start = plugin_data_pb2.SessionStartInfo(start_time_secs=started)
    for key, value in dotted(config):
        value = plain(value)
        if isinstance(value, bool):
            start.hparams[key].bool_value = value
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
            start.hparams[key].number_value = value
        else:
            start.hparams[key].string_value = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _about_the_session(metadata.SESSION_START_INFO_TAG, session_start_info=start)


def ending(*, succeeded: bool, ended: float) -> Any:
    status = api_pb2.STATUS_SUCCESS if succeeded else api_pb2.STATUS_FAILURE
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=ended)
    return _about_the_session(metadata.SESSION_END_INFO_TAG, session_end_info=end)


def _about_the_session(tag: str, **info: Any) -> Any:
    return Summary.Value(tag=tag, metadata=metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**info)))


def _media(target: Target, tag: str, item: Media) -> Any:
    if item.kind == "text":
        return text(f"{tag}/text_summary", item.text or "")
    if item.kind == "histogram":
        counts, edges = json.loads(item.text or "")
        return Summary.Value(
            tag=tag,
            histo=HistogramProto(min=edges[0], max=edges[-1], num=sum(counts), bucket_limit=edges[1:], bucket=counts),
        )
    extension = content.extension(item.files[0])
    if item.kind == "image" or (item.kind, extension) == ("video", ".gif"):
        data = target.blobs.checked(item.files[0].sha256).read_bytes()
        return Summary.Value(tag=tag, image=Summary.Image(encoded_image_string=data))
    if (item.kind, extension) == ("audio", ".wav"):
        data = target.blobs.checked(item.files[0].sha256).read_bytes()
        return Summary.Value(tag=tag, audio=Summary.Audio(encoded_audio_string=data, content_type="audio/wav"))
    raise NotShownError(f"TensorBoard shows no {item.kind} ({extension})")

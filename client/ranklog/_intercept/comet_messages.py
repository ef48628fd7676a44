"""Logs what a Comet experiment would have queued for its server. Numbers are ours, and all else goes on as it is."""

import io
import json
import math
import os
import time
from pathlib import Path
from typing import Any

from .._backends.comet import CLOUD, CONTEXT, NONE, REPEATS, THUMBNAIL, beside
from .._base import digest, suppress
from .._base.masking import mask_data, mask_data_in, mask_settings
from .._contract.records import BESIDE
from .._log import codecs, files, media
from .._run.access import member_of
from .._run.handle import Run
from .._run.member import Member

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_PROGRESS = "curr_step", "curr_epoch"  # parameters that change with every step, so only their last values are kept
_IMAGES = b"\x89PNG", b"\xff\xd8", b"GIF8"
_AS_THEY_ARE = (
    "RemoteAsset", "RemoteModel", "SystemInfo", "LogDependency", "OsPackages", "InstalledPackages", "FileName",
)  # fmt: skip
_NOT_THE_SCRIPTS = "message_id", "file_path", "file_like", "clean"
_MADE_UP = "assetId", "imageId", "runId", "local_timestamp"
"""What differs between ranks that log the same."""


class Carrier:
    """One experiment's way into its run."""

    def __init__(self, run: Run, experiment: Any) -> None:
        self.run = run
        self._experiment = experiment
        self._used: Member | None = None
        self._progress: dict[str, Any] = {}
        self._last_steps: dict[str, int] = {}

    def take(self, message: Any) -> None:
        self._begin_in_this_process()
        match type(message).__name__.removesuffix("Message"):
            case "Metric":
                self._metric(message.metric, message.context)
            case "Parameter":
                self._parameter(message.param or message.params, message.context)
            case "LogOther" if message.key == "Name":
                self.run.name = message.value
            case "LogOther":
                self.run.summary[message.key] = message.value
            case "Html" | "HtmlOverride":
                markup = mask_data(getattr(message, "html", None) or getattr(message, "htmlOverride", ""))
                self.run.log({"html": media.WithOriginal(media.Html(markup), json.dumps({"type": message.type}), {})})
            case "ModelGraph":
                member_of(self.run).write_details("graph", "model", message.graph[:1_000_000])
            case "UploadFile":
                self._upload_file(message)
            case "UploadInMemory":
                self._upload(_content(message.file_like), message)
            case "Log3DCloud":
                self._log_cloud(message)
            case "RegisterModel":
                self.log_message(_original(message))
                message.on_model_register()  # or `sync=True` would wait in vain
            case kind if kind in _AS_THEY_ARE:
                self.log_message(_original(message))
            case other:
                member_of(self.run).ignore(f"Comet's {other}")

    def log_message(self, fields: dict[str, Any]) -> None:
        """One that means something only to Comet. To the page and the other backends it is a small file."""
        original = _masked(fields)
        self._log_files(f"comet/{original['type']}.json", json.dumps(_without_ids(original)).encode(), original)

    def log_artifact(self, artifact: Any) -> Any:
        found = {}
        assets = {}
        for name, asset in artifact._assets.items():
            assets[name] = {"metadata": asset.metadata, "link": getattr(asset, "remote_uri", None)}
            if hasattr(asset, "local_path_or_data"):
                data = asset.local_path_or_data
                found[name] = Path(data) if isinstance(data, str | os.PathLike) else _content(data)
        version = artifact.version and str(artifact.version)
        facts = {"version": version, "version_tags": sorted(artifact.version_tags), "assets": assets}
        original = json.dumps(mask_data_in(facts), default=str).encode()
        files.log_original(
            member_of(self.run).encoder,
            found,
            artifact.name,
            original,
            digest(original).hex(),
            type=artifact.artifact_type,
            aliases=sorted(artifact.aliases),
            metadata=artifact.metadata,
        )
        return artifact

    def _begin_in_this_process(self) -> None:
        if (member := member_of(self.run)) is not self._used:
            self._used = member
            member.speak_up()
            member.before_closing.append(self._sum_up)
            self.run.define_metric(f"{BESIDE}*", reduce="first", per_rank=False, summary="none")

    def _upload_file(self, message: Any) -> None:
        self._upload(Path(message.file_path), message)
        if message.clean:  # the SDK's own copy
            with suppress(OSError):
                os.unlink(message.file_path)

    def _metric(self, metric: dict[str, Any], context: str | None) -> None:
        value = metric["metricValue"]
        given = metric["step"]
        epoch = metric["epoch"]
        key, step = self._place(_in_context(metric["metricName"], context), given)
        data = {key: _NON_FINITE.get(value, value) if type(value) is str else value}
        data[beside(key, "time")] = time.time()  # a row has one time, and may hold points that lie far apart
        if step is None or step != given:
            data[beside(key, "step")] = NONE if given is None else given
        if step is None or epoch is not None:
            data[beside(key, "epoch")] = NONE if epoch is None else epoch
        if context:
            data[beside(key, f"context={context}")] = 1
        self.run.log(data, step)

    def _place(self, key: str, step: Any) -> tuple[str, int | None]:
        """A key has one value at a step. Comet takes any number, so the others are counted under a key of their own.

        That way a rank's n-th is combined with the other ranks' n-th, and with nothing else.
        """
        last = self._last_steps.get(key, -1)
        if step is not None and step <= last:
            return key + REPEATS, None
        self._last_steps[key] = last + 1 if step is None else int(step)
        return key, None if step is None else int(step)

    def _parameter(self, parameter: dict[str, Any], context: str | None) -> None:
        name = parameter["paramName"]
        value = parameter["paramValue"]
        key = _in_context(name, context)
        if name in _PROGRESS:
            self._progress[key] = value
            return
        if context:
            member_of(self.run).write_details(CONTEXT, key, context)
        self.run.config[key] = value

    def _upload(self, content: Path | bytes, message: Any) -> None:
        """An image is media to ranklog too, and all else is a file."""
        given = message.additional_params
        original = _original(message)
        name = str(given.get("figName") or given.get("fileName") or getattr(content, "name", message.upload_type))
        if "imageId" in given and (whole := _read(content)).startswith(_IMAGES):
            key, step = self._place(_in_context(name, given.get("context")), given.get("step"))
            image = media.File("image", whole, extension=codecs.image_extension(whole))
            self.run.log({key: media.WithOriginal(image, json.dumps(original), {})}, step)
        else:
            self._log_files(name[:256], content, original)

    def _log_cloud(self, message: Any) -> None:
        found = {item.file_name: Path(item.file_path) for item in message.items}
        found[THUMBNAIL] = Path(message.thumbnail_path)
        kinds = {item.file_name: item.type for item in message.items}
        fields = {"type": CLOUD, "step": message.step, "metadata": mask_settings(message.metadata), "items": kinds}
        original = json.dumps(fields, default=str).encode()
        encoder = member_of(self.run).encoder
        if files.log_original(encoder, found, message.name, original, digest(original).hex(), type=CLOUD):
            for path in found.values():  # the SDK made them for this message
                path.unlink(missing_ok=True)

    def _log_files(self, name: str, content: Path | bytes, original: dict[str, Any]) -> None:
        mark = digest(json.dumps(_without_ids(original)).encode()).hex()
        files.log_original(member_of(self.run).encoder, {name: content}, name, json.dumps(original).encode(), mark)

    def _sum_up(self) -> None:
        self._experiment._log_embedding_groups()
        if self.run.rank == 0:
            self.run.config.update(self._progress)
            for framework in sorted(self._experiment._frameworks):
                self.run.summary["Created from"] = framework


def _original(message: Any) -> dict[str, Any]:
    fields = {name: value for name, value in message.to_message_dict().items() if name not in _NOT_THE_SCRIPTS}
    return _masked(fields) | {"type": message.type}


def _masked(fields: dict[str, Any]) -> dict[str, Any]:
    plain = json.loads(json.dumps(fields, default=lambda value: getattr(value, "tolist", value.__str__)()))
    if isinstance(plain.get("metadata"), dict):
        plain["metadata"] = mask_settings(plain["metadata"])
    return dict(mask_data_in(plain))


def _without_ids(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in fields.items() if name not in _MADE_UP}
    return {name: _without_ids(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _in_context(name: str, context: str | None) -> str:
    """As Comet names it on the dashboard."""
    return f"{context}_{name}" if context else name


def _content(file: Any) -> bytes:
    if isinstance(file, io.IOBase) and file.seekable():
        file.seek(0)
    content = file.read() if hasattr(file, "read") else file
    return content.encode(errors="replace") if isinstance(content, str) else bytes(content)


def _read(content: Path | bytes) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content

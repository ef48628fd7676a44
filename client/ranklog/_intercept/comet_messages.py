"""Logs what a Comet experiment would have queued for its server."""

import contextlib
import io
import math
import os
from pathlib import Path
from typing import Any

from .._backends.comet import ASSET, EPOCH
from .._log import codecs, files, media
from .._run.handle import Run
from .._run.member import Member

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_PROGRESS = "curr_step", "curr_epoch"  # parameters that change with every step, so only their last values are kept
_IMAGES = b"\x89PNG", b"\xff\xd8", b"GIF8"


class Carrier:
    """One experiment's way into its run."""

    def __init__(self, run: Run, experiment: Any) -> None:
        self.run = run
        self._experiment = experiment
        self._used: Member | None = None
        self._progress: dict[str, Any] = {}
        self._has_epochs = False

    def take(self, message: Any) -> None:
        if (member := self.run._member()) is not self._used:
            self._used = member
            member.speak_up()
            member.before_closing.append(self._sum_up)
        match type(message).__name__.removesuffix("Message"):
            case "Metric":
                self._metric(message.metric, message.context)
            case "Parameter":
                self._parameter(message.param or message.params, message.context)
            case "LogOther" if message.key == "Name":
                self.run.name = message.value
            case "LogOther":
                self.run.summary[message.key] = message.value
            case "SystemInfo":
                self.run.summary[str(message.system_info["key"])] = message.system_info["value"]
            case "LogDependency":
                self.run.summary[f"dependency/{message.name}"] = message.version
            case "Html" | "HtmlOverride":
                self.run.log({"html": media.Html(getattr(message, "html", None) or message.htmlOverride)})
            case "ModelGraph":
                self.run._write_details("graph", "model", message.graph[:1_000_000])
            case "UploadFile":
                self._upload(Path(message.file_path), message)
                if message.clean:
                    with contextlib.suppress(OSError):
                        os.unlink(message.file_path)
            case "UploadInMemory":
                self._upload(_content(message.file_like), message)
            case other:
                self.run._ignore(f"Comet's {other}")

    def log_artifact(self, artifact: Any) -> Any:
        found = {}
        for name, asset in artifact._assets.items():
            if hasattr(asset, "local_path_or_data"):
                data = asset.local_path_or_data
                found[name] = Path(data) if isinstance(data, str | os.PathLike) else _content(data)
            else:
                self.run._ignore("comet_ml.Artifact.add_remote")
        facts = {"aliases": sorted(artifact.aliases), "metadata": artifact.metadata}
        files.log_found(self.run._member().encoder, found, artifact.name, artifact.artifact_type, **facts)
        return artifact

    def _metric(self, metric: dict[str, Any], context: str | None) -> None:
        value, step, epoch = metric["metricValue"], metric["step"], metric["epoch"]
        data = {
            _in_context(metric["metricName"], context): _NON_FINITE.get(value, value) if type(value) is str else value
        }
        if epoch is not None:
            if not self._has_epochs:
                self._has_epochs = True
                self.run.define_metric("*", step_metric=EPOCH)
                self.run.define_metric(EPOCH, reduce="first", summary="none")
            data[EPOCH] = epoch
        self.run.log(data, None if step is None else int(step))

    def _parameter(self, parameter: dict[str, Any], context: str | None) -> None:
        name, value = parameter["paramName"], parameter["paramValue"]
        (self._progress if name in _PROGRESS else self.run.config)[_in_context(name, context)] = value

    def _upload(self, content: Path | bytes, message: Any) -> None:
        """Plain images are media to ranklog too. All else is a file, with what Comet needs to show it as before."""
        given = message.additional_params
        name = str(given.get("figName") or given.get("fileName") or getattr(content, "name", message.upload_type))
        if "imageId" in given:
            is_pixels = (whole := _read(content)).startswith(_IMAGES)
            if is_pixels and not message.metadata:  # which holds its annotations
                self.run.log({_in_context(name, given.get("context")): media.Image(whole)}, given.get("step"))
                return
            name, given = f"{name}.{codecs.image_extension(whole) if is_pixels else 'svg'}", given | {"type": "image"}
        fields = {
            field: given.get(field) for field in ("type", "step", "epoch", "context", "groupingName", "overwrite")
        }
        facts = {
            ASSET: {field: value for field, value in fields.items() if value is not None},
            **(message.metadata or {}),
        }
        files.log_found(self.run._member().encoder, {name: content}, name[:256], None, metadata=facts)

    def _sum_up(self) -> None:
        if self.run.rank == 0:
            self.run.config.update(self._progress)
            for framework in sorted(self._experiment._frameworks):
                self.run.summary["Created from"] = framework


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

"""Turns arrays into files. An array's own methods do the work, so NumPy is never imported here."""

from __future__ import annotations

import io
import struct
import sys
import wave
import zlib
from typing import Any

from . import _sharded
from ._errors import UnloggableError

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8": "jpg", b"GIF8": "gif", b"BM": "bmp", b"RIFF": "webp"}


def as_array(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = _sharded.whole(value).detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    if (numpy := sys.modules.get("numpy")) is None:
        raise UnloggableError(f"a {type(value).__name__} is not a path, an array or a tensor")
    return numpy.asarray(value)


def image_extension(content: bytes) -> str:
    for signature, extension in _SIGNATURES.items():
        if content.startswith(signature):
            return extension
    raise UnloggableError("it is not a PNG, JPEG, GIF, BMP or WebP image")


def png(value: Any) -> bytes:
    """From HW, HWC or CHW, or a batch of those, side by side."""
    pixels = _to_bytes(as_array(value))
    channels_first = hasattr(value, "detach")
    if pixels.ndim == 4:
        pixels = sys.modules["numpy"].concatenate([_channels_last(one, channels_first) for one in pixels], axis=1)
    else:
        pixels = _channels_last(pixels, channels_first)
    height, width, channels = pixels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 3), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def gif(value: Any, fps: float) -> bytes:
    """From TCHW or THWC."""
    frames = _to_bytes(as_array(value))
    if frames.ndim != 4:
        raise UnloggableError(f"a video has the shape (time, channels, height, width), not {frames.shape}")
    try:
        from PIL import Image
    except ImportError:
        raise UnloggableError("a video from an array needs Pillow; install it, or pass a file") from None
    planes = (_channels_last(frame, channels_first=True) for frame in frames)
    first, *rest = (Image.fromarray(plane[..., 0] if plane.shape[2] == 1 else plane) for plane in planes)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return file.getvalue()


def wav(value: Any, sample_rate: int | None) -> bytes:
    if not sample_rate:
        raise UnloggableError("audio from an array needs sample_rate=")
    samples = as_array(value)
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.ndim not in (1, 2) or not samples.size:
        raise UnloggableError(f"audio has the shape (samples,) or (samples, channels), not {samples.shape}")
    if samples.dtype != "int16":
        samples = sys.modules["numpy"].nan_to_num(samples.astype("float64"), posinf=1, neginf=-1)
        samples = (samples * 32767 / max(1.0, abs(samples).max())).round()
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((samples.size // len(samples), 2, int(sample_rate), 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def histogram(value: Any, bins: int) -> tuple[list[float], list[float]]:
    """The counts and edges of the finite values."""
    if hasattr(value, "shape"):
        values, numpy = as_array(value).astype("float64").ravel(), sys.modules["numpy"]
        counts, edges = numpy.histogram(values[numpy.isfinite(values)], bins)
        return counts.tolist(), edges.tolist()
    values = [number for number in map(float, value) if number - number == 0]
    low, high = min(values, default=0.0), max(values, default=1.0)
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    counts = [0] * bins
    for number in values:
        counts[min(bins - 1, int((number - low) / (high - low) * bins))] += 1
    return counts, [low + (high - low) * edge / bins for edge in range(bins + 1)]


def _channels_last(pixels: Any, channels_first: bool) -> Any:
    if pixels.ndim == 2:
        return pixels[..., None]
    first, last = (pixels.ndim == 3 and pixels.shape[axis] in _PNG_COLOUR_TYPES for axis in (0, -1))
    if not (first or last):
        raise UnloggableError(f"an image has 1, 3 or 4 channels, first or last, and this has the shape {pixels.shape}")
    return pixels.transpose(1, 2, 0) if first and (channels_first or not last) else pixels


def _to_bytes(pixels: Any) -> Any:
    """Take 0 to 1, -1 to 1 and 0 to 255 as they are meant, and stretch any other range."""
    if not pixels.size:
        raise UnloggableError("the array is empty")
    if pixels.dtype == "uint8":
        return pixels
    pixels = sys.modules["numpy"].nan_to_num(pixels.astype("float64"), posinf=0, neginf=0)
    least, most = pixels.min(), pixels.max()
    low, high = next(((a, b) for a, b in ((0, 1), (-1, 1), (0, 255)) if a <= least and most <= b), (least, most))
    return ((pixels - low) * 255 / ((high - low) or 1)).round().astype("uint8")

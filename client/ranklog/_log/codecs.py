"""Turns arrays into files. An array's own methods do the work, so NumPy is never imported here."""

import io
import struct
import sys
import zlib
from typing import Any

from .._base import UnloggableError
from . import dtensor
from .pixels import as_bytes, channels_last, of_pillow

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8": "jpg", b"GIF8": "gif", b"BM": "bmp", b"RIFF": "webp"}
_MOST_GIF_FPS = 50  # browsers slow a faster GIF down to 10


def as_array(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = dtensor.whole(value).detach().cpu()
        value = value.to_dense() if getattr(value, "is_sparse", False) else value
        value = (value.float() if value.is_floating_point() else value).numpy()
    if (numpy := sys.modules.get("numpy")) is None:
        raise UnloggableError(f"a {type(value).__name__} is not a path, an array or a tensor")
    if isinstance(value, list | tuple) and value and hasattr(value[0], "getbands"):
        value = [of_pillow(image).convert("RGBA") for image in value]  # else a palette's indices are taken
    elif _are_tensors(value):
        value = list(map(as_array, value))
    elif hasattr(value, "filled") and value.mask.any():
        value = value.astype("float64").filled(numpy.nan)
    array = numpy.asarray(value)
    if array.dtype.kind == "c":
        raise UnloggableError("its values are complex; pass their abs(), or their real part")
    return array


def image_extension(content: bytes) -> str:
    for signature, extension in _SIGNATURES.items():
        if content.startswith(signature):
            return extension
    raise UnloggableError("it is not a PNG, JPEG, GIF, BMP or WebP image")


def png(value: Any) -> bytes:
    """From HW, HWC or CHW, or a batch of those, side by side."""
    array = as_array(value)
    batch = channels_last(array if array.ndim == 4 else array[None], channels_first=_are_tensors(value))
    pixels = sys.modules["numpy"].concatenate(as_bytes(batch), axis=1)
    height, width, channels = pixels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 3), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def gif(value: Any, fps: float) -> bytes:
    """From THW, TCHW or THWC, or a batch of the last two, side by side."""
    array = as_array(value)
    if array.ndim not in (3, 4, 5):
        raise UnloggableError(f"a video has the shape (time, channels, height, width), not {array.shape}")
    if not fps > 0:
        raise UnloggableError(f"fps must be above 0, not {fps}")
    try:
        from PIL import Image
    except ImportError:
        raise UnloggableError("a video from an array needs Pillow; install it, or pass a file") from None
    batch = array if array.ndim == 5 else [array]
    clips = [channels_last(clip, channels_first=True) for clip in batch]
    frames = as_bytes(sys.modules["numpy"].concatenate(clips, axis=2))
    if fps > _MOST_GIF_FPS:
        count = max(1, round(len(frames) * _MOST_GIF_FPS / fps))
        frames = [frames[int(n * fps / _MOST_GIF_FPS)] for n in range(count)]
        fps = _MOST_GIF_FPS
    # A GIF counts in hundredths of a second, and rounding each frame alike would change the speed.
    durations = [10 * (round(100 * (n + 1) / fps) - round(100 * n / fps)) for n in range(len(frames))]
    first, *rest = (Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame) for frame in frames)
    disposal = 2 if first.mode == "RGBA" else 0  # or earlier frames show through
    file = io.BytesIO()
    duration = durations if rest else durations[0]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0, disposal=disposal)
    return file.getvalue()


def wav(value: Any, sample_rate: int | None) -> bytes:
    if not sample_rate:
        raise UnloggableError("audio from an array needs sample_rate=")
    samples = as_array(value)
    if samples.ndim == 3 and len(samples) == 1:  # a model's batch of one
        samples = samples[0]
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.ndim not in (1, 2) or not samples.size:
        raise UnloggableError(f"audio has the shape (samples,) or (samples, channels), not {samples.shape}")
    samples = _as_16_bits(samples)
    import wave  # it would add 2 ms to the start of every rank

    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((samples.size // len(samples), 2, int(sample_rate), 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def histogram(value: Any, bins: int) -> tuple[list[float], list[float]]:
    """The counts and edges of the finite values."""
    if hasattr(value, "shape"):
        values = as_array(value).astype("float64").ravel()
        numpy = sys.modules["numpy"]
        counts, edges = numpy.histogram(values[numpy.isfinite(values)], bins)
        return counts.tolist(), edges.tolist()
    values = [number for number in map(float, value) if number - number == 0]
    low = min(values, default=0.0)
    high = max(values, default=1.0)
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    counts = [0] * bins
    for number in values:
        counts[min(bins - 1, int((number - low) / (high - low) * bins))] += 1
    return counts, [low + (high - low) * edge / bins for edge in range(bins + 1)]


def _are_tensors(value: Any) -> bool:
    return hasattr(value[0] if isinstance(value, list | tuple) and value else value, "detach")


def _as_16_bits(samples: Any) -> Any:
    """Integers span their type, as in a WAV file. Floats span -1 to 1, and louder ones are turned down."""
    kind = samples.dtype.kind
    bits = 8 * samples.dtype.itemsize
    values = sys.modules["numpy"].nan_to_num(samples.astype("float64"), posinf=1, neginf=-1)
    peak = abs(values).max()
    if kind == "i" and bits > 16 and 1 < peak <= 2**15:  # 16-bit samples that arithmetic or a list has widened
        return values.clip(max=2**15 - 1)
    if kind in "iu" and bits <= 32:
        silence = 2**15 if kind == "u" else 0
        return values // 2.0 ** (bits - 16) - silence
    return (values * 32767 / max(1.0, peak)).round()

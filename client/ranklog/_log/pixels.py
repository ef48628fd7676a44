"""What an array means as a picture: where its channels are, and which values are black and white."""

import math
import sys
from typing import Any

from .._base import UnloggableError

_CHANNELS = (1, 3, 4)


def channels_last(pixels: Any, *, channels_first: bool) -> Any:
    """From a stack of HW, HWC or CHW images. `channels_first` decides a shape that could be either."""
    if pixels.ndim == 3:
        return pixels[..., None]
    first, last = (pixels.ndim == 4 and pixels.shape[axis] in _CHANNELS for axis in (min(1, pixels.ndim - 1), -1))
    if not (first or last):
        shape = pixels.shape[1:]
        raise UnloggableError(f"an image has 1, 3 or 4 channels, first or last, and this has the shape {shape}")
    return pixels.transpose(0, 2, 3, 1) if first and (channels_first or not last) else pixels


def as_bytes(pixels: Any) -> Any:
    """The channels are last. All images of a stack share one scale, so that they can be compared."""
    if not pixels.size:
        raise UnloggableError("the array is empty")
    if pixels.dtype == "uint8":
        is_mask = pixels.shape[-1] == 1 and pixels.max() == 1
        return pixels * 255 if is_mask else pixels
    if pixels.shape[-1] == 4:  # opacity is not normalised along with the colours
        return sys.modules["numpy"].concatenate([_scaled(pixels[..., :3]), _scaled(pixels[..., 3:])], axis=-1)
    return _scaled(pixels)


def of_pillow(image: Any) -> Any:
    """The image in a mode that PNG holds. Pillow's own conversion drops opacity, and cuts deep pixels off at 255."""
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        return image
    if image.mode != "F" and not image.mode.startswith("I"):
        return image.convert({"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    floats = image.convert("F")
    finite = list(filter(math.isfinite, memoryview(floats.tobytes()).cast("f"))) or [0.0]
    black, white = _black_and_white(min(finite), max(finite), deep=image.mode != "F")
    return floats.point(lambda value: (value - black) * (255 / (white - black)) + 0.5).convert("L")


def _scaled(pixels: Any) -> Any:
    numpy = sys.modules["numpy"]
    values = pixels.astype("float64")
    finite = values[numpy.isfinite(values)]
    least, most = (finite.min(), finite.max()) if finite.size else (0, 0)
    if pixels.dtype.kind == "i" and pixels.shape[-1] == 3 and least >= 0 and 1 < most <= 255:
        return pixels.astype("uint8")  # colours, however dark
    black, white = _black_and_white(least, most, deep=pixels.dtype.name == "uint16")
    values = numpy.nan_to_num(values, nan=black, copy=False).clip(black, white)
    return ((values - black) * (255 / (white - black))).round().astype("uint8")


def _black_and_white(least: float, most: float, *, deep: bool) -> tuple[float, float]:
    """The first usual scale that the values fit, or else their own range. `deep` allows for 16 bits."""
    for black, white in [(0, 1), (-1, 1), (0, 255)] + ([(0, 65535)] if deep else []):
        # Rounding, resampling and a model's output overshoot a little.
        slack = 0.1 * (most - least) + 0.01 * white
        too_dark = white > 1 and least < most < white / 8  # labels or a feature map, which would look black
        if black - slack <= least and most <= white + slack and not too_dark:
            return black, white
    return (least, most) if least < most else (least, least + abs(least))

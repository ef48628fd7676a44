"""Arrays and tables are stored as their own viewers show them."""

import io
import json

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest

import ranklog
from ranklog._contract.limits import Limits
from ranklog._contract.records import Blob

RAMP = np.linspace(0, 1, 60).reshape(6, 10)
COLOURS = np.stack([RAMP, RAMP[::-1], RAMP**2], axis=-1)


def stored(item):
    """The content of the item's first file."""
    contents = {}

    def store(content, name):
        contents[name] = content
        return Blob("0" * 64, len(content), name)

    return io.BytesIO(contents[item._store(store, Limits()).files[0].name])


def seen(data, mode="RGB"):
    return np.array(PIL.Image.open(stored(ranklog.Image(data))).convert(mode)) / 255


def assert_alike(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1.5 / 255)


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255)])
@pytest.mark.parametrize("overshoot", [1e-7, -1e-7, 0.04, -0.04])
def test_a_slight_overshoot_is_clipped_as_matplotlib_clips_it(black, white, overshoot):
    from matplotlib.cm import ScalarMappable

    picture = COLOURS + overshoot
    assert_alike(seen(black + picture * (white - black)), ScalarMappable().to_rgba(picture.clip(0, 1))[..., :3])


@pytest.mark.parametrize(
    "array",
    [
        RAMP > 0.5,
        (RAMP > 0.5).astype("uint8"),
        (RAMP * 20).astype("int64"),
        (RAMP * 4095).astype("uint16"),
        (RAMP * 4000 - 1000).astype("int16"),
        RAMP * 6,
        RAMP * 4.7 - 2.1,
        np.ma.masked_equal(np.where(np.eye(6, 10, 1), -9999, RAMP * 500 + 300), -9999),
        np.where(np.eye(6, 10, 1), np.nan, RAMP * 500 + 300),
    ],
    ids=["bool", "mask", "labels", "12 bits", "scan", "features", "normalised", "masked", "nan"],
)
def test_masks_and_measurements_look_as_in_imshow(array):
    from matplotlib.colors import Normalize

    assert_alike(seen(array, "L"), Normalize()(np.ma.masked_invalid(array.astype(float))).filled(0))


def test_colours_keep_their_brightness_in_every_type():
    dim = 0.25 + COLOURS / 4
    for array in (dim.astype("float16"), (dim * 255).round().astype("int64"), (dim * 65535).astype(">u2")):
        assert_alike(seen(array), dim)
    for dtype in ("uint8", "int64"):
        assert_alike(seen((COLOURS * 9).astype(dtype)), (COLOURS * 9).astype(dtype) / 255)
    assert_alike(seen(np.array([[np.inf, 0.5, -np.inf, np.nan]]), "L"), [[1, 0.5, 0, 0]])
    assert_alike(seen(np.dstack([COLOURS * 255, RAMP]), "RGBA"), np.dstack([COLOURS, RAMP]))
    with pytest.raises(ranklog.RanklogError, match="complex"):
        seen(RAMP * 1j)


def test_every_pillow_mode_keeps_its_shades_and_opacity():
    for dtype, white in (("<u2", 65535), (">u2", 65535), ("int32", 65535), ("float32", 1), ("float32", 255)):
        assert_alike(seen(PIL.Image.fromarray((RAMP / 2 * white).astype(dtype)), "L"), RAMP / 2)
    clear = PIL.Image.fromarray((np.dstack([COLOURS, RAMP]) * 255).astype("uint8"))
    palette = clear.convert("RGB").quantize(8)
    with_alpha = palette.convert("PA")
    with_alpha.putalpha(clear.getchannel("A"))
    for image in (palette, with_alpha, clear.convert("RGBa"), clear.convert("LA"), clear.convert("RGB").convert("HSV")):
        assert_alike(seen(image, "RGBA"), np.array(image.convert("RGBA")) / 255)
    assert_alike(seen([palette, palette]), np.hstack([np.array(palette.convert("RGB")) / 255] * 2))


def test_tensors_may_come_in_a_list_and_a_batch_shares_one_scale():
    import torch

    tensor = torch.tensor(COLOURS, requires_grad=True).permute(2, 0, 1)
    assert_alike(seen([tensor, tensor / 2]), np.hstack([COLOURS, COLOURS / 2]))
    assert_alike(seen(torch.stack([tensor, tensor / 2]) * 6), np.hstack([COLOURS, COLOURS / 2]))
    assert_alike(seen(torch.eye(5).to_sparse(), "L"), np.eye(5))


def played(frames, fps=4):
    video = PIL.Image.open(stored(ranklog.Video(frames, fps=fps)))
    return [(np.array(each.convert("RGBA")) / 255, each.info["duration"]) for each in PIL.ImageSequence.Iterator(video)]


def test_a_videos_frames_look_as_images_do_and_leave_no_trail():
    clip = np.stack([RAMP + 1e-7, RAMP / 2])
    for frames, copies in ((clip, 1), (clip[:, None], 1), (np.stack([clip[:, None]] * 3), 3)):
        assert_alike([frame[..., 0] for frame, _ in played(frames)], np.tile(clip, copies))
    dot = np.eye(5)[:, None, :, None].repeat(4, axis=3).repeat(2, axis=1)
    assert_alike([frame[..., 3] for frame, _ in played(dot)], dot[..., 3])


@pytest.mark.parametrize("fps", [4, 30, 60])
def test_a_video_plays_at_its_own_speed(fps):
    durations = [duration for _, duration in played(np.eye(60)[:, None, :].repeat(2, axis=1), fps)]
    assert (sum(durations), min(durations) >= 20) == (60_000 / fps, True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">i2", "int32", "float32"])
def test_audio_sounds_as_in_the_file_that_scipy_writes(dtype):
    import scipy.io.wavfile
    import soundfile

    wave = np.sin(np.arange(100) / 3) / 4
    if (kind := np.dtype(dtype)).kind != "f":
        wave = wave * 2 ** (8 * kind.itemsize - 1) + 128 * (kind.kind == "u")
    scipy.io.wavfile.write(stock := io.BytesIO(), 8000, samples := wave.astype(kind))
    expected, _ = soundfile.read(io.BytesIO(stock.getvalue()))
    for given in (samples, samples[None, None], *[samples.tolist()] * (dtype == "int16")):
        np.testing.assert_allclose(soundfile.read(stored(ranklog.Audio(given, 8000)))[0], expected, atol=1e-4)


def test_a_table_keeps_row_labels_that_say_something():
    import pandas

    def cells(data, *added):
        table = ranklog.Table(data=data)
        for row in added:
            table.add_data(*row)
        content = json.load(stored(table))
        return [content["columns"], *content["data"]]

    frame = pandas.DataFrame({"a": [1, 1, 4], "b": ["x", "y", "y"]})
    assert cells(frame.describe())[:3] == [["index", "a"], ["count", 3], ["mean", 2]]
    assert cells(frame["a"].describe()) == cells(frame.describe())
    assert cells(frame.groupby(["b", "a"]).size())[:2] == [["b", "a", "0"], ["x", 1, 1]]
    assert cells(frame.groupby("a").agg(a=("b", "count"))) == [["a (index)", "a"], [1, 2], [4, 1]]
    assert cells(frame[2:], [5, "z"]) == [["index", "a", "b"], [2, 4, "y"], [None, 5, "z"]]
    for plain in (frame, frame.set_index("b", drop=False), frame.to_dict("records")):
        assert cells(plain) == [["a", "b"], [1, "x"], [1, "y"], [4, "y"]]
    assert cells([[PIL.Image.new("L", (1, 1))]]) == [["0"], [{"_image": 1}]]

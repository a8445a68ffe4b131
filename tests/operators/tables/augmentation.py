"""The first draw from a fixed seed, sample by sample."""

import math

import numpy as np
from scipy import ndimage

from tests.operators.cases import ALL, Case, Error, Input
from tests.operators.splitmix import SplitMix

_PADDING = {"nearest": "edge", "reflect": "symmetric", "constant": "constant"}


def _per_sample(x, base_axis, change, draws, shape):
    out = np.empty(shape, x.dtype)
    for sample in np.ndindex(x.shape[:base_axis]):
        out[sample] = change(x[sample], [np.asarray(each)[sample] for each in draws])
    return out


def _window(x, starts, lengths):
    return x[..., *(slice(start, start + n) for start, n in zip(starts, lengths, strict=True))]


def random_crop(x, shape=(), base_axis=1, *, seed):
    stream, samples, kept = SplitMix(seed), x.shape[:base_axis], x.ndim - len(shape)
    starts = [
        stream.below(old - new + 1, samples) if old > new else np.zeros(samples, int)
        for old, new in zip(x.shape[kept:], shape, strict=True)
    ]
    cropped = x.shape[:kept] + shape
    return _per_sample(x, base_axis, lambda one, at: _window(one, at, shape), starts, cropped)


def random_flip(x, axes=(-1,), base_axis=1, *, seed):
    def flipped(one, heads):
        return np.flip(one, [a % x.ndim - x.ndim for a, h in zip(axes, heads, strict=True) if h])

    stream = SplitMix(seed)
    heads = [stream.uniform(x.shape[:base_axis]) < 0.5 for _ in axes]
    return _per_sample(x, base_axis, flipped, heads, x.shape)


def random_shift(x, shifts, border_mode="nearest", base_axis=1, *, seed, **fill):
    def shifted(one, drawn):
        widths = [(0, 0)] * (one.ndim - len(shifts)) + [(s, s) for s in shifts]
        options = {"constant_values": fill["constant_value"]} if fill else {}
        padded = np.pad(one, widths, _PADDING[border_mode], **options)
        starts = [2 * s - d for s, d in zip(shifts, drawn, strict=True)]
        return _window(padded, starts, one.shape[-len(shifts) :])

    stream = SplitMix(seed)
    drawn = [stream.below(2 * s + 1, x.shape[:base_axis]) for s in shifts]
    return _per_sample(x, base_axis, shifted, drawn, x.shape)


def random_erase(x, prob=0.5, n=1, share=True, channel_last=False, *, seed, replacements, **_):
    stream, inside = SplitMix(seed), np.zeros(x.shape, bool)
    planes = np.moveaxis(inside, -1, -3) if channel_last else inside
    *samples, channels, height, width = planes.shape
    boxes = (n, *samples, 1 if share else channels)
    taken = stream.uniform(boxes) < prob
    area, aspect = stream.uniform(boxes, 0.02, 0.4), stream.uniform(boxes, 0.3, 3.3333)
    down, across = stream.uniform(boxes), stream.uniform(boxes)
    for box in map(tuple, np.argwhere(taken)):
        h = min(int(math.sqrt(area[box] * height * width * aspect[box])), height)
        w = min(int(math.sqrt(area[box] * height * width / aspect[box])), width)
        starts = int(down[box] * (height - h + 1)), int(across[box] * (width - w + 1))
        _window(planes[box[1 : -1 if share else None]], starts, (h, w))[...] = True
    return np.where(inside, stream.uniform(x.shape, *replacements).astype(x.dtype), x)


def zoomed(x, shape, pad, min_scale, max_scale, seed):
    stream, out = SplitMix(seed), np.empty(x.shape[:2] + shape)
    zooms = np.exp(stream.uniform(x.shape[:1], np.log(min_scale), np.log(max_scale)))
    places = np.transpose([stream.uniform(x.shape[:1]) for _ in shape])
    for image, zoom, place, result in zip(x, zooms, places, out, strict=True):
        corner = place * ((np.array(x.shape[2:]) + 2 * np.array(pad)) * zoom - shape)
        points = (np.indices(shape).T + corner + 0.5) / zoom - 0.5 - pad
        for plane, new in zip(image, result, strict=True):
            new[...] = ndimage.map_coordinates(plane, points.T, order=1, mode="nearest")
    return out


def _erasing(shape, **options):
    return Case("random_erase", random_erase, shape, seed=4, replacements=(1, 5), **options)


def _image(*shape):
    return Input(shape, whole=True)


CASES = [
    Case("random_crop", random_crop, (5, 2, 4, 7), shape=(2, 3), seed=1, dtypes=ALL),
    Case("random_crop", random_crop, (2, 3, 7), shape=(2,), base_axis=2, seed=1),
    Case("random_crop", random_crop, (4, 7), shape=(4, 0), base_axis=0, seed=1),
    Case("random_crop", random_crop, (0, 7), shape=(3,), seed=1),
    Case("random_crop", random_crop, (2, 3), seed=1),
    Case("random_flip", random_flip, (7, 3, 5), axes=(1, -1), seed=2, dtypes=ALL),
    Case("random_flip", random_flip, (2, 3, 5), base_axis=-1, seed=2),
    Case("random_flip", random_flip, (0, 5), seed=2),
    *[
        Case("random_shift", random_shift, (5, 3, 4), shifts=(7, 2), seed=3, dtypes=ALL, **border)
        for border in [
            {"border_mode": "reflect"},
            {"border_mode": "nearest"},
            {"border_mode": "constant", "constant_value": 1},
        ]
    ],
    Case("random_shift", random_shift, (0, 4), shifts=(1,), seed=3),
    _erasing((3, 2, 5, 7), n=2, prob=0.8, dtypes=["float32", "float64", "uint8"]),
    _erasing((2, 5, 7, 2), share=False, channel_last=True, prob=1),
    _erasing((1, 5, 7), base_axis=0, prob=1, ste_fine_grained=False, slope_of=lambda x, **_: x),
    _erasing((2, 1, 3, 3), n=0),
    Case(
        "image_augmentation",
        zoomed,
        _image(3, 2, 4, 5),
        shape=(3, 6),
        pad=(1, 2),
        min_scale=0.8,
        max_scale=1.5,
        seed=5,
    ),
    Case("image_augmentation", lambda x: x * 1.0, _image(2, 5, 7), dtypes=ALL),
    Case("image_augmentation", lambda x: x, _image(0, 2, 5, 7)),
]

ERRORS = [
    Error("random_crop", "cannot crop 4 elements", (2, 3), shape=(4,)),
    Error("random_crop", "more than the 2 axes", (2, 3), shape=(1, 1, 1)),
    Error("random_flip", "axis 2 is out of range", (2, 3), axes=(2,)),
    Error("random_flip", "base_axis 3 is out of range", (2, 3), base_axis=3),
    Error("random_shift", "must not be negative", (2, 3), shifts=(-1,)),
    Error("random_shift", "does not fit uint8", Input((2, 3), dtype="uint8"), constant_value=-1),
    Error("random_erase", "there must be three axes", (2, 3, 4)),
    Error("random_erase", "prob must lie between 0 and 1", (1, 2, 3, 4), prob=2),
    Error("random_erase", "bad area_ratios", (1, 2, 3, 4), area_ratios=(0.4, 0.2)),
    Error("random_erase", "aspect_ratios must be positive", (1, 2, 3, 4), aspect_ratios=(0, 1)),
    Error("image_augmentation", "needs images", (3, 4)),
    Error("image_augmentation", "must be equal", (2, 3, 4), shape=(1, 3, 4)),
    Error("image_augmentation", "max_scale no less", (2, 3, 4), min_scale=2),
    Error("image_augmentation", "contrast must be positive", (2, 3, 4), contrast=0),
    Error("image_augmentation", "must not be negative", (2, 3, 4), noise=-1),
    Error("image_augmentation", "pad is a height and a width", (2, 3, 4), pad=(1,)),
]

import math
from fractions import Fraction

import numpy as np

from tests.operators.cases import ALL, ODD, Case, Error, Input


def space_to_depth(x, r):
    return np.concatenate([x[:, :, i::r, j::r] for i in range(r) for j in range(r)], 1)


def depth_to_space(x, r):
    batch, depth, height, width = x.shape
    result = np.empty((batch, depth // r**2, height * r, width * r), x.dtype)
    for cell, channels in enumerate(np.split(x, r**2, 1)):
        result[:, :, cell // r :: r, cell % r :: r] = channels
    return result


def pixel_unshuffle(x, r):
    blocks = np.stack([x[:, :, i::r, j::r] for i in range(r) for j in range(r)], 2)
    return blocks.reshape(len(x), x.shape[1] * r * r, *blocks.shape[3:])


def pixel_shuffle(x, r):
    return depth_to_space(np.concatenate([x[:, cell :: r * r] for cell in range(r * r)], 1), r)


def resize(x, size, layout="NCHW", method="BILINEAR", align_corners=False):
    for axis, count in enumerate(size, layout.index("H")):
        n = x.shape[axis]
        step = Fraction(n - 1, max(count - 1, 1)) if align_corners else Fraction(n, count)
        samples = [i * step for i in range(count)]
        if method == "BILINEAR":
            hats = [np.interp(list(map(float, samples)), range(n), unit) for unit in np.eye(n)]
            x = np.moveaxis(np.moveaxis(x, axis, -1) @ np.array(hats), -1, axis)
        else:
            x = x.take([math.floor(at + Fraction(align_corners, 2)) for at in samples], axis)
    return x


def upsampling(x, scale, layout="NCHW", method="NEAREST_NEIGHBOR"):
    return resize(x, [x.shape[layout.index(name)] * scale for name in "HW"], layout, method)


_CUBE, _IMAGES = (3, 4, 5), (2, 2, 3, 5)
_NEAREST = "NEAREST_NEIGHBOR"

CASES = [
    Case("roll", np.roll, ODD, [1, -40], [0, 1], dtypes=ALL),
    *(Case("roll", np.roll, _CUBE, *args) for args in [(7,), (4, 1), (2, [0, -1]), ([1, 2], 2)]),
    *(Case("roll", np.roll, shape, 1) for shape in [(), (0, 3)]),
    Case("repeat", np.repeat, ODD, 2, -1, dtypes=ALL),
    Case("repeat", np.repeat, (3, 19), [2, 0, 3], 0, dtypes=ALL),
    *(Case("repeat", np.repeat, shape, 3) for shape in [(2, 3), (), (0, 3)]),
    *(Case("repeat", np.repeat, (2, 3), counts, 1) for counts in [0, [2], [0, 0, 0]]),
    Case("space_to_depth", space_to_depth, (2, 3, 2, 6), 2, dtypes=ALL),
    Case("space_to_depth", space_to_depth, (1, 2, 6, 3), 3),
    Case("space_to_depth", space_to_depth, (0, 2, 2, 2), 1),
    Case("depth_to_space", depth_to_space, (2, 8, 1, 3), 2, dtypes=ALL),
    Case("depth_to_space", depth_to_space, (1, 18, 2, 1), 3),
    Case("pixel_unshuffle", pixel_unshuffle, (2, 3, 2, 6), 2, dtypes=ALL),
    Case("pixel_shuffle", pixel_shuffle, (2, 8, 1, 3), 2, dtypes=ALL),
    Case("pixel_shuffle", pixel_shuffle, (1, 18, 2, 1), 3),
    Case("resize", resize, _IMAGES, [7, 3], dtypes=("float32", "float64", "uint8")),
    Case("resize", resize, _IMAGES, [5, 4], "NHWC", align_corners=True),
    Case("resize", resize, _IMAGES, [1, 5], align_corners=True),
    Case("resize", resize, (1, 2, 1, 1), [2, 3]),
    Case("resize", resize, (0, 2, 3, 3), [2, 4]),
    Case("resize", resize, _IMAGES, [7, 3], method=_NEAREST, dtypes=ALL),
    Case("resize", resize, _IMAGES, [5, 4], method=_NEAREST, align_corners=True),
    Case("upsampling", upsampling, _IMAGES, 2, dtypes=ALL),
    Case("upsampling", upsampling, _IMAGES, 3, "NHWC"),
    Case("upsampling", upsampling, _IMAGES, 3, method="BILINEAR"),
    Case("upsampling", upsampling, _IMAGES, 2, "NHWC", "BILINEAR"),
]

ERRORS = [
    Error("roll", "2 shifts do not match 3 axes", _CUBE, [1, 2], [0, 1, 2]),
    Error("roll", "out of range", (3,), 1, 1),
    Error("repeat", "cannot be negative", (3,), -1),
    Error("repeat", "3 and 2 must be equal", (3,), [1, 2]),
    Error("space_to_depth", "3 is not a multiple of 2", _IMAGES, 2),
    Error("space_to_depth", "with 4 axes", _CUBE, 1),
    Error("depth_to_space", "2 is not a multiple of 4", _IMAGES, 2),
    Error("depth_to_space", "block_size must be positive", _IMAGES, 0),
    Error("pixel_unshuffle", "3 is not a multiple of 2", _IMAGES, 2),
    Error("pixel_shuffle", "upscale_factor must be positive", _IMAGES, 0),
    Error("resize", "a height and a width", _IMAGES, 3),
    Error("resize", "size must be positive", _IMAGES, [0, 2]),
    Error("resize", "nothing to sample", Input((1, 1, 0, 2)), [2, 2]),
    Error("resize", "bad method", _IMAGES, [2, 2], method="CUBIC"),
    Error("upsampling", "scale must be positive", _IMAGES, 0),
]

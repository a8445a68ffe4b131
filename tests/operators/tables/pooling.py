import math

import numpy as np

from symgrad.ir.dtypes import as_dtype
from tests.operators.cases import NUMBERS, Case, Error, Input, indices, mask
from tests.operators.tables.convolution import each_axis, margins, window_counts


def real_cells(lengths, counts, sizes, strides, padding):
    """Each window's position, and the slices of the real cells that it covers."""
    sizes, before = each_axis(sizes, len(lengths)), margins(padding, len(lengths))[0]
    for at in np.ndindex(*counts):
        starts = np.multiply(at, strides) - before
        yield (..., *at), (..., *map(slice, starts.clip(0), (starts + sizes).clip(0)))


def max_pool_nd(x, pool_size, strides=1, padding=0, ceil_mode=False, return_indices=False):
    lengths = x.shape[2:]
    counts = window_counts(lengths, pool_size, strides, padding, 1, ceil_mode)
    values = np.full(x.shape[:2] + counts, as_dtype(x.dtype).limits[0], x.dtype)
    winners = np.full(values.shape, -1)
    for at, cells in real_cells(lengths, counts, pool_size, strides, padding):
        flat = np.arange(math.prod(lengths)).reshape(lengths)[cells].ravel()
        if flat.size:
            window = x[cells].reshape(*x.shape[:2], flat.size)
            values[at], winners[at] = window.max(-1), flat[window.argmax(-1)]
    return [values, winners] if return_indices else [values]


def avg_pool(x, pool_size, strides=1, padding=0, ceil_mode=False, count_include_pad=False):
    counts = window_counts(x.shape[2:], pool_size, strides, padding, 1, ceil_mode)
    means = np.zeros(x.shape[:2] + counts)
    for at, cells in real_cells(x.shape[2:], counts, pool_size, strides, padding):
        sizes = each_axis(pool_size, 2) if count_include_pad else x[cells].shape[2:]
        means[at] = x[cells].sum((2, 3)) / max(math.prod(sizes), 1)
    return [means]


def in_layout(reference):
    def laid_out(x, layout="NCHW", **attrs):
        results = reference(np.einsum(f"{layout}->NCHW", x), **attrs)
        return [np.einsum(f"NCHW->{layout}", each) for each in results]

    return laid_out


max_pool2d, avg_pool2d = in_layout(max_pool_nd), in_layout(avg_pool)
global_max = in_layout(lambda x: [x.max((2, 3), keepdims=True)])
global_avg = in_layout(lambda x: [x.mean((2, 3), keepdims=True)])


def max_unpool_nd(x, positions, output_size):
    out = np.zeros((*x.shape[:2], math.prod(output_size)), x.dtype)
    for at in np.ndindex(x.shape):
        np.add.at(out, (*at[:2], int(positions[at])), x[at])
    return out.reshape(x.shape[:2] + output_size)


def unpool2d(x, pool_size, strides=None, padding=0, output_size=None, ceil_mode=True):
    strides = each_axis(strides or pool_size, 2)
    usual = strides * np.subtract(x.shape[2:], 1) + pool_size - 2 * each_axis(padding, 2)
    out = np.zeros((*x.shape[:2], *(output_size or usual - ceil_mode * (strides - 1))), x.dtype)
    for at, cells in real_cells(out.shape[2:], x.shape[2:], pool_size, strides, padding):
        out[cells] += x[at][..., None, None]
    return out


def roi_pool2d(x, rois, output_size, spatial_scale=1.0):
    def cut(first, last, i, bins):
        extent = max(last - first + 1, 1)
        start, stop = math.floor(i * extent / bins), math.ceil((i + 1) * extent / bins)
        return slice(max(first + start, 0), max(first + stop, 0))

    out = np.zeros((len(rois), x.shape[1], *output_size), x.dtype)
    for region, (image, *corners) in enumerate(rois.tolist()):
        x0, y0, x1, y1 = (round(corner * spatial_scale) for corner in corners)
        for i, j in np.ndindex(*output_size):
            cells = x[int(image), :, cut(y0, y1, i, output_size[0]), cut(x0, x1, j, output_size[1])]
            out[region, :, i, j] = cells.max((1, 2)) if cells.size else 0
    return out


def ranked_max(x, ranks, axes):
    return x.max(axes, keepdims=True)


_ROIS = np.array([[0, 0, 0, 7, 5], [1, 3, 1, 5, 9], [1, -6, 2, 2, 2], [0, 5, 5, 1, 1]], np.int32)

CASES = [
    Case("ranked_max", ranked_max, (3, 5), np.arange(5), axes=(1,), dtypes=NUMBERS),
    Case("max_pool2d", max_pool2d, (1, 3, 5, 5), pool_size=3, strides=2, padding=1, dtypes=NUMBERS),
    Case("max_pool2d", max_pool2d, (2, 1, 4, 5), pool_size=2, strides=2, return_indices=True),
    Case(
        "max_pool2d",
        max_pool2d,
        (1, 3, 4, 2),
        pool_size=(2, 3),
        padding=(0, 1, 1, 2),
        layout="NHWC",
    ),
    Case("max_pool2d", max_pool2d, (1, 1, 5, 3), pool_size=2, strides=2, ceil_mode=True),
    Case("max_pool2d", max_pool2d, (0, 2, 3, 3), pool_size=2),
    Case(
        "max_pool_nd",
        max_pool_nd,
        (1, 2, 3, 2, 3),
        pool_size=2,
        padding=(1, 0, 0),
        return_indices=True,
        dtypes=NUMBERS,
    ),
    Case(
        "max_pool_nd",
        max_pool_nd,
        (2, 2, 5),
        pool_size=1,
        strides=3,
        ceil_mode=True,
        return_indices=True,
        dtypes=["int8"],
    ),
    Case("avg_pool2d", avg_pool2d, (1, 3, 4, 5), pool_size=3, strides=2, padding=1, ceil_mode=True),
    Case(
        "avg_pool2d",
        avg_pool2d,
        (1, 4, 3, 2),
        pool_size=(3, 2),
        strides=2,
        padding=1,
        layout="NHWC",
        ceil_mode=True,
        count_include_pad=True,
    ),
    Case("avg_pool2d", avg_pool2d, (1, 1, 2, 2), pool_size=1, padding=1),
    Case("avg_pool2d", avg_pool2d, (2, 1, 4, 2), pool_size=2, strides=2, dtypes=NUMBERS),
    Case("avg_pool2d", avg_pool2d, (1, 0, 3, 3), pool_size=2),
    Case("global_max_pool2d", global_max, (2, 3, 3, 2), dtypes=NUMBERS),
    Case("global_max_pool2d", global_max, (2, 3, 1, 2), layout="NHWC"),
    Case("global_avg_pool2d", global_avg, (2, 3, 3, 2)),
    Case("global_avg_pool2d", global_avg, (2, 3, 1, 2), layout="NHWC"),
    Case(
        "max_unpool_nd",
        max_unpool_nd,
        (2, 2, 2, 3),
        indices((2, 2, 2, 3), 0, 11),
        output_size=(3, 4),
        dtypes=NUMBERS,
    ),
    Case(
        "max_unpool_nd",
        max_unpool_nd,
        (1, 2, 5),
        indices((1, 2, 5), -3, 2, "float32"),
        output_size=(3,),
    ),
    Case("max_unpool_nd", max_unpool_nd, (0, 2, 2), indices((0, 2, 2), 0, 2), output_size=(3,)),
    Case(
        "unpool2d", unpool2d, (1, 3, 3, 2), pool_size=3, strides=2, padding=(1, 0), dtypes=NUMBERS
    ),
    Case("unpool2d", unpool2d, (2, 1, 2, 3), pool_size=2, ceil_mode=False),
    Case("unpool2d", unpool2d, (1, 2, 2, 2), pool_size=2, output_size=(5, 4), ceil_mode=False),
    Case("unpool2d", unpool2d, (0, 2, 2, 2), pool_size=(2, 3)),
    Case(
        "roi_pool2d",
        roi_pool2d,
        (2, 2, 4, 5),
        _ROIS,
        output_size=(2, 3),
        spatial_scale=0.5,
        dtypes=NUMBERS,
    ),
    Case(
        "roi_pool2d", roi_pool2d, (4, 1, 3, 3), indices((5, 5), 0, 3, "float32"), output_size=(2, 2)
    ),
    Case("roi_pool2d", roi_pool2d, (1, 2, 2, 2), indices((0, 5), 0, 0), output_size=(1, 2)),
]

_IMAGE = (1, 2, 4, 4)

ERRORS = [
    Error("max_pool2d", "spans 5 does not fit a padded length of 4", _IMAGE, pool_size=5),
    Error("max_pool2d", "bad pool_size: 0 must be at least 1", _IMAGE, pool_size=0),
    Error("max_pool2d", "does not suit 2 spatial axes", _IMAGE, pool_size=2, padding=(1, 1, 1)),
    Error("max_pool2d", "needs numbers, not bool", mask(*_IMAGE), pool_size=2),
    Error("max_pool_nd", "at least one spatial axis", (2, 3), pool_size=2),
    Error("avg_pool2d", "layout NCHW has 4 axes, not 3", (2, 4, 4), pool_size=2),
    Error("global_max_pool2d", "the images are empty", (1, 2, 0, 4)),
    Error("max_unpool_nd", "must be equal", _IMAGE, indices((1, 2, 4, 3), 0, 1), output_size=5),
    Error("max_unpool_nd", "not a bool", _IMAGE, mask(*_IMAGE), output_size=5),
    Error("unpool2d", "does not map back", _IMAGE, pool_size=2, output_size=9),
    Error("unpool2d", "leave no output", _IMAGE, pool_size=2, padding=4),
    Error("roi_pool2d", "must be equal", _IMAGE, Input((3, 4)), output_size=2),
    Error("roi_pool2d", "the images are empty", (1, 2, 0, 4), Input((3, 5)), output_size=2),
]

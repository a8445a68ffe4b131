"""Operators that interpolate at run-time positions. The references take one sample at a time."""

import functools
import itertools
import math

import numpy as np

from tests.operators.cases import Case, Error, Input, indices
from tests.operators.tables.convolution import biased, each_axis, full_weight, margins
from tests.operators.tables.interpolation import kernel


def axis_weights(position, length, mode="bilinear", padding_mode="zeros", align_corners=False):
    """The weight of each element of an axis in a sample at `position`."""
    margin = 20
    sources = np.arange(length)
    if padding_mode == "zeros":
        sources = np.pad(sources, margin, constant_values=length)
    elif padding_mode == "border":
        sources = np.pad(sources, margin, "edge")
    else:
        sources = np.pad(sources, margin, "reflect" if align_corners else "symmetric")
    padded = np.arange(-margin, length + margin)
    weights = padded == round(position) if mode == "nearest" else kernel(padded - position, mode)
    return np.bincount(sources, weights, length + 1)[:length]


def sample(image, point, **options):
    """Every channel of a (C, *spatial) image at a point."""
    pairs = zip(point[::-1], image.shape[:0:-1], strict=True)
    return functools.reduce(np.matmul, (axis_weights(*pair, **options) for pair in pairs), image)


def grid_sample(x, grid, **options):
    lengths, unit = np.array(x.shape[2:]), (grid[..., ::-1].astype(float) + 1) / 2
    points = unit * (lengths - 1) if options.get("align_corners") else unit * lengths - 0.5
    out = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for n, *where in np.ndindex(grid.shape[:-1]):
        out[(n, slice(None), *where)] = sample(x[n], points[(n, *where)], **options)
    return out


def roi_align(x, rois, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False, **options):
    if "batch_indices" in options:
        rois = np.column_stack([options["batch_indices"], rois])
    lengths, bins = np.array(x.shape[2:]), each_axis(output_size, 2)
    out = np.zeros((len(rois), x.shape[1], *bins))
    for (region, (image, x0, y0, x1, y1)), where in itertools.product(
        enumerate(rois.tolist()), np.ndindex(*bins)
    ):
        start, end = np.array([[y0, x0], [y1, x1]]) * spatial_scale - aligned / 2
        size = (end - start if aligned else np.maximum(end - start, 1)) / bins
        counts = [sampling_ratio if sampling_ratio > 0 else max(math.ceil(n), 0) for n in size]
        found = []
        for step in np.ndindex(*counts):
            point = start + (where + (np.array(step) + 0.5) / counts) * size
            is_near = np.all((point >= -1) & (point <= lengths))
            point = np.clip(point, 0, lengths - 1)
            if options.get("mode") == "max":
                terms = np.outer(*map(axis_weights, point, lengths)) * x[int(image)] * is_near
                found.append(terms.max((1, 2)))
            else:
                found.append(sample(x[int(image)], point) * is_near)
        if found:
            pool = np.max if options.get("mode") == "max" else np.mean
            out[(region, slice(None), *where)] = pool(found, 0)
    return out


def deform_conv_nd(
    x, offset, w, bias=None, mask=None, strides=1, padding=0, dilation=1, groups=1, **_
):
    sizes, counts, rank = w.shape[2:], offset.shape[2:], x.ndim - 2
    offset_groups = offset.shape[1] // (math.prod(sizes) * rank)
    offset = offset.reshape(len(x), offset_groups, *sizes, rank, *counts)
    shape = (len(x), offset_groups, *sizes, *counts)
    mask = np.ones(shape) if mask is None else mask.reshape(shape)
    w, out = full_weight(w, groups), np.zeros((len(x), len(w), *counts))
    channels = np.split(np.arange(x.shape[1]), offset_groups)
    for n, group, *rest in np.ndindex(shape):
        tap, window = rest[:rank], rest[rank:]
        point = (
            np.multiply(window, strides) + np.multiply(tap, dilation) - margins(padding, rank)[0]
        )
        point = point + offset[(n, group, *tap, slice(None), *window)]
        values = sample(x[n, channels[group]], point) * mask[(n, group, *rest)]
        out[(n, slice(None), *window)] += w[(slice(None), channels[group], *tap)] @ values
    return biased(out, bias)


def points(*shape):
    return Input(shape, (-1.4, 1.4))


_IMAGES, _GRID = (2, 2, 3, 4), points(2, 2, 3, 2)
_ROIS = np.array([[0, 0.3, 0.1, 3.2, 2.4], [1, -2.2, 1.1, 1.5, 4.9], [1, 2.1, 1.2, 1.7, 1.3]])

CASES = [
    Case("grid_sample", grid_sample, _IMAGES, _GRID),
    *(
        Case("grid_sample", grid_sample, _IMAGES, _GRID, mode=m, padding_mode=p, align_corners=a)
        for m, p, a in [
            ("bilinear", "border", True),
            ("bilinear", "reflection", False),
            ("bicubic", "zeros", False),
            ("bicubic", "reflection", True),
            ("nearest", "zeros", True),
            ("nearest", "border", False),
        ]
    ),
    Case("grid_sample", grid_sample, (1, 2, 5), points(1, 4, 1)),
    Case("grid_sample", grid_sample, (1, 1, 2, 3, 2), points(1, 2, 1, 2, 3)),
    Case("grid_sample", grid_sample, (0, 2, 3, 4), points(0, 2, 2, 2)),
    Case("roi_align", roi_align, _IMAGES, _ROIS, output_size=(2, 3), sampling_ratio=2),
    Case("roi_align", roi_align, _IMAGES, _ROIS, output_size=2),
    Case("roi_align", roi_align, _IMAGES, _ROIS, output_size=2, spatial_scale=0.5, aligned=True),
    Case("roi_align", roi_align, Input(_IMAGES, (0.1, 2)), _ROIS, output_size=2, mode="max"),
    Case(
        "roi_align",
        roi_align,
        _IMAGES,
        indices((3, 4), 0, 4, "float32"),
        output_size=2,
        spatial_scale=0.75,
        batch_indices=indices((3,), 0, 1),
    ),
    Case("roi_align", roi_align, _IMAGES, indices((0, 5), 0, 0), output_size=2),
    Case("deform_conv_nd", deform_conv_nd, _IMAGES, (2, 8, 2, 3), (3, 2, 2, 2), (3,), (2, 4, 2, 3)),
    Case(
        "deform_conv_nd",
        deform_conv_nd,
        (1, 4, 5),
        (1, 4, 3),
        (2, 2, 2),
        strides=2,
        padding=1,
        dilation=2,
        groups=2,
        use_bias=False,
    ),
    Case("deform_conv_nd", deform_conv_nd, (0, 2, 3), (0, 2, 2), (1, 2, 2), (1,)),
]

_WEIGHT = (3, 2, 2, 2)

ERRORS = [
    Error("grid_sample", "at least one spatial axis", (2, 3), (2, 0)),
    Error("grid_sample", "must be equal", _IMAGES, (2, 2, 2, 3)),
    Error("grid_sample", "must be equal", _IMAGES, (3, 2, 2, 2)),
    Error("grid_sample", "the images are empty", (1, 1, 0), (1, 2, 1)),
    Error("grid_sample", "bad padding_mode", _IMAGES, _GRID, padding_mode="wrap"),
    Error("roi_align", "must be equal", _IMAGES, (3, 4), output_size=2),
    Error("roi_align", "must be equal", _IMAGES, (3, 4), output_size=2, batch_indices=Input((2,))),
    Error("roi_align", "bad output_size", _IMAGES, (3, 5), output_size=0),
    Error("deform_conv_nd", "not a multiple of 8", _IMAGES, (2, 4, 2, 3), _WEIGHT, (3,)),
    Error("deform_conv_nd", "into 3 offset groups", _IMAGES, (2, 24, 2, 3), _WEIGHT, (3,)),
    Error("deform_conv_nd", "must be equal", _IMAGES, (2, 8, 3, 3), _WEIGHT, (3,)),
    Error("deform_conv_nd", "must be equal", _IMAGES, (2, 8, 2, 3), _WEIGHT, (3,), (2, 8, 2, 3)),
]

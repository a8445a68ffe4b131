"""Convolution, pooling, and the sliding windows that they are built from."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.ir.ops.window_specs import WindowSpec, per_axis, sweeps_of
from symgrad.ir.types import Ints, Shape, TensorType
from symgrad.onnx.writing.builder import Length, OnnxBuilder, OnnxValue, Unwritable
from symgrad.onnx.writing.control import subgraph
from symgrad.onnx.writing.elementwise import equal, where
from symgrad.onnx.writing.indexing import positions_in, scattered
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import (
    iota,
    reordered,
    reshaped,
    shape_of,
    transposed,
    unsqueezed,
)


def _kernel(weight: OnnxValue) -> Ints:
    sizes = tuple(size for size in weight.shape[2:] if isinstance(size, int))
    if len(sizes) < weight.ndim - 2 or 0 in weight.shape:
        raise Unwritable("its kernel is empty, or has no fixed size")
    return sizes


def _geometry(sizes: Ints, options: dict[str, Any], lengths: Shape) -> dict[str, Any]:
    """ONNX's attributes for the windows that an operator's `options` lay over these lengths."""
    window = options["strides"], options["padding"], options.get("dilation", 1)
    specs = sweeps_of(sizes, *window, tuple(n if isinstance(n, int) else None for n in lengths))
    _, strides, dilations, before, after = zip(*specs, strict=True)
    geometry = {"kernel_shape": sizes, "strides": strides, "dilations": dilations}
    pairs = zip(strides, lengths, strict=False)
    if options["padding"] != "same" or all(step == 1 or isinstance(n, int) for step, n in pairs):
        if options.get("ceil_mode"):
            after = tuple(spec.after + spec.stride - 1 for spec in specs)
        return geometry | {"pads": before + after}
    if any(spec.dilation > 1 or spec.size < spec.stride for spec in specs):
        raise Unwritable("its padding follows an open length")
    return geometry | {"auto_pad": "SAME_UPPER"}


def _convolved(
    g: OnnxBuilder,
    kind: str,
    operands: Sequence[OnnxValue | None],
    options: dict[str, Any],
    **more: Any,
) -> OnnxValue:
    """A Conv or a ConvTranspose, for any layout. `options` are the operator's attributes."""
    data, weight, bias = operands
    assert data is not None and weight is not None
    if options.get("base_axis", 1) != 1 or options.get("out_dtype", "same") != "same":
        raise Unwritable(f"{kind} has one batch axis and one dtype")
    if options.get("ceil_mode") or options.get("output_size") or not data.dtype.is_float:
        raise Unwritable(f"{kind} does otherwise")
    if options.get("padding_mode", "zeros") != "zeros":
        raise Unwritable(f"{kind} pads with zeros")
    if layout := options.get("layout"):
        data = reordered(g, data, layout, "NCHW")
        weight = reordered(g, weight, options["kernel_layout"], "OIHW")
    more |= _geometry(_kernel(weight), options, data.shape[2:] if kind == "Conv" else ())
    sums = g.op(
        kind, *(x for x in (data, weight, bias) if x is not None), **more, group=options["groups"]
    )
    return reordered(g, sums, "NCHW", options.get("out_layout") or layout) if layout else sums


@translates("conv_nd", "conv2d")
def _(g: OnnxBuilder, *operands: OnnxValue | None, **options: Any) -> OnnxValue:
    return _convolved(g, "Conv", operands, options)


@translates("conv_transpose_nd", "conv2d_transpose")
def _(g: OnnxBuilder, data: OnnxValue, *others: OnnxValue | None, **options: Any) -> OnnxValue:
    extra = per_axis("output_padding", options.get("output_padding", 0), data.ndim - 2)
    strides = per_axis("strides", options["strides"], data.ndim - 2)
    if options["padding"] == "same":
        extra = tuple(stride - 1 for stride in strides)
    if any(map(int.__ge__, extra, strides)):
        raise Unwritable("onnxruntime needs an output_padding below the stride")
    return _convolved(g, "ConvTranspose", [data, *others], options, output_padding=extra)


def _covered(
    g: OnnxBuilder, images: OnnxValue, specs: Sequence[WindowSpec], counts: Sequence[Length]
) -> OnnxValue:
    """Pads or crops channels-last images to just the cells that `counts` windows reach."""
    before = [spec.before for spec in specs]
    reaches = [(n - 1) * spec.stride + spec.span for spec, n in zip(specs, counts, strict=True)]
    after = [r - b - n for r, b, n in zip(reaches, before, images.lengths[1:], strict=False)]
    if all(width == 0 for width in (*before, *after)):
        return images
    # Cropping comes second, since it may leave nothing but padding.
    # Pad is not given axes, which onnxruntime ignores when it moves a transpose across it.
    widths = (0, *before, 0, 0, *after, 0)
    grown = [max(n, 0) if isinstance(n, int) else g.op("Max", n, 0) for n in widths]
    padded, axes = g.op("Pad", images, grown), range(1, len(specs) + 1)
    starts = [max(-width, 0) for width in before]
    return g.op(
        "Slice", padded, starts, [a + b for a, b in zip(starts, reaches, strict=True)], axes
    )


def _slid(
    g: OnnxBuilder,
    data: OnnxValue,
    rank: int,
    first: int,
    specs: Sequence[WindowSpec],
    counts: Sequence[Length],
) -> OnnxValue:
    """The `windows` of a tensor that has `rank` axes."""
    for axis, (spec, count) in reversed([*enumerate(zip(specs, counts, strict=True), first)]):
        corners = unsqueezed(g, iota(g, count) * spec.stride, [1])
        cells = corners + g.constant(np.arange(spec.size, dtype=np.int64) * spec.dilation)
        data = g.op("Gather", data, cells, axis=axis)
    stop = first + 2 * len(specs)
    pairs = [*range(first, stop, 2), *range(first + 1, stop, 2)]
    return transposed(g, data, [*range(first), *pairs, *range(stop, rank + len(specs))])


@translates("windows")
def windows(
    g: OnnxBuilder, data: OnnxValue, first: int, sizes: Ints, strides: Ints, dilations: Ints
) -> OnnxValue:
    specs = [
        WindowSpec(*window, before=0) for window in zip(sizes, strides, dilations, strict=True)
    ]
    lengths = data.lengths[first:]
    counts = [(n - s.span) // s.stride + 1 for n, s in zip(lengths, specs, strict=False)]
    return _slid(g, data, data.ndim, first, specs, counts)


@translates("overlap_add")
def _(g: OnnxBuilder, base: OnnxValue, patches: OnnxValue, **window: Any) -> OnnxValue:
    return scattered(g, base, windows(g, positions_in(g, base), **window), patches, reduction="add")


def _grouped_patches(
    g: OnnxBuilder,
    data: OnnxValue,
    specs: Sequence[WindowSpec],
    counts: Sequence[Length],
    groups: int,
) -> tuple[OnnxValue, str, str]:
    """(batch, *positions, *taps, groups, channels), and letters for the positions and the taps."""
    rank = len(specs)
    patches = _slid(g, _covered(g, data, specs, counts), data.ndim, 1, specs, counts)
    lengths = [data.length(0), *counts, *(spec.size for spec in specs)]
    grouped = reshaped(g, patches, [*lengths, groups, data.length(-1) // groups])
    return grouped, string.ascii_uppercase[:rank], string.ascii_uppercase[rank : 2 * rank]


def _grouped(g: OnnxBuilder, data: OnnxValue, groups: int) -> OnnxValue:
    return reshaped(g, data, [*data.lengths[:-1], groups, data.length(-1) // groups])


@translates("correlate", varying=["counts"])
def _(
    g: OnnxBuilder,
    data: OnnxValue,
    weight: OnnxValue,
    sweeps: Sequence[WindowSpec],
    counts: Shape,
    groups: int,
) -> OnnxValue:
    lengths, rank = [*map(g.length, counts)], len(sweeps)
    if data.dtype.is_float and data.dtype.bits == 32 and 0 not in data.shape + weight.shape:
        images = transposed(g, _covered(g, data, sweeps, lengths), [0, -1, *range(1, rank + 1)])
        _, strides, dilations, *_ = zip(*sweeps, strict=True)
        kernel = transposed(g, weight, [-1, -2, *range(rank)])
        sums = g.op("Conv", images, kernel, strides=strides, dilations=dilations, group=groups)
        return transposed(g, sums, [0, *range(2, rank + 2), 1])
    patches, places, taps = _grouped_patches(g, data, sweeps, lengths, groups)
    equation = f"n{places}{taps}gi,{taps}igo->n{places}go"
    sums = g.op("Einsum", patches, _grouped(g, weight, groups), equation=equation)
    return reshaped(g, sums, [data.length(0), *lengths, weight.length(-1)])


@translates("correlate_weight")
def _(
    g: OnnxBuilder,
    data: OnnxValue,
    cotangent: OnnxValue,
    sweeps: Sequence[WindowSpec],
    groups: int,
    result: TensorType,
) -> OnnxValue:
    patches, places, taps = _grouped_patches(g, data, sweeps, cotangent.lengths[1:-1], groups)
    equation = f"n{places}{taps}gi,n{places}go->{taps}igo"
    sums = g.op("Einsum", patches, _grouped(g, cotangent, groups), equation=equation)
    return reshaped(g, sums, shape_of(result))


def _pooled(
    g: OnnxBuilder,
    kind: str,
    data: OnnxValue,
    options: dict[str, Any],
    layout: str | None,
    **more: int,
) -> OnnxValue:
    sizes = per_axis("pool_size", options["pool_size"], data.ndim - 2)
    data = reordered(g, data, layout, "NCHW") if layout else data
    geometry = _geometry(sizes, options, data.shape[2:])
    if max(geometry.pop("dilations")) > 1:
        raise Unwritable("its windows are dilated")
    # ONNX drops a last window that starts beyond the data, which this much padding would allow.
    if any(map(int.__ge__, geometry.get("pads", ()), sizes * 2)):
        raise Unwritable("a window may lie wholly in the padding")
    pooled = g.op(kind, data, **geometry, **more)
    return reordered(g, pooled, "NCHW", layout) if layout else pooled


@translates("max_pool_nd", "max_pool2d")
def _(g: OnnxBuilder, data: OnnxValue, layout: str | None = None, **options: Any) -> OnnxValue:
    if options["return_indices"]:
        raise Unwritable("MaxPool counts positions otherwise")
    peaks = _pooled(g, "MaxPool", data, options, layout)
    if not data.dtype.is_float:
        return peaks

    def repaired() -> list[OnnxValue]:
        """Restores NaN and -inf: onnxruntime ignores NaN, and starts from a finite minimum."""
        grades = where(g.op("IsNaN", data), 2, g.cast(data > -math.inf, data.dtype))
        grade = _pooled(g, "MaxPool", grades.shaped(data.shape), options, layout)
        return [where(equal(grade, 1), peaks, (grade - 2) * math.inf)]  # -inf or NaN

    # A sum shows that all is finite, for much less than the repair costs.
    is_finite = abs(g.op("ReduceSum", data, keepdims=0)) < math.inf
    usual, otherwise = subgraph(g, [], lambda: [peaks]), subgraph(g, [], repaired)
    return g.node("If", [is_finite], [data.dtype], then_branch=usual, else_branch=otherwise)[0]


@translates("avg_pool_nd", "avg_pool2d")
def _(g: OnnxBuilder, data: OnnxValue, layout: str | None = None, **options: Any) -> OnnxValue:
    with_padding = options["count_include_pad"]
    if options.get("divisor") or (with_padding and options["ceil_mode"] == "clip"):
        raise Unwritable("AveragePool divides otherwise")
    return _pooled(g, "AveragePool", data, options, layout, count_include_pad=int(with_padding))

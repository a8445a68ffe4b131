"""Convolutions, which are cross-correlations, and their adjoints.

Args:
    bias: One number for each output channel, (channels,).
    channels: The number of output channels. It may be left out if the weight's shape gives it.
    kernel_size: The kernel's lengths, likewise. Here and in `strides` and `dilation`, one number
        serves all spatial axes.
    strides: The step between windows.
    padding: The zeros around the data: one width, one for each spatial axis, or those before every
        axis and then those after. `'valid'` is none. `'same'` makes a length `n` into
        `ceil(n / stride)`, and puts an odd zero at the end, as PyTorch and Keras do.
    padding_mode: What to pad with: `'zeros'`, or a mode of `pad`, such as `'reflect'`,
        `'replicate'` or `'circular'`.
    dilation: The step between the elements of a window.
    groups: The number of groups that the input and output channels split into. An output channel
        reads only its own group.
    use_bias: Whether a bias is added.
    ceil_mode: Whether the number of windows is rounded up instead of down.
    layout: The order of the axes of `data`: `'NCHW'` or `'NHWC'`.
    kernel_layout: The order of the axes of `weight`: `'OIHW'`, `'OHWI'`, `'HWIO'` or `'HWOI'`.
    out_dtype: The dtype of the sums and the bias, such as int32 for int8 operands.
    output_size: The result's spatial lengths, which the forward convolution must map to those of
        `data`, with or without `ceil_mode`.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, floats, numbers, promote
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.initializers import glorot_kernel, glorot_ohwi, glorot_taps_first
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.correlation import correlate, correlate_adjoint
from symgrad.ir.ops.grid_sampling import taps_at, weighted_taps
from symgrad.ir.ops.grids import positions_along
from symgrad.ir.ops.padding import Continuation, pad
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.views import reshape_to, slice_axis, transpose
from symgrad.ir.ops.window_specs import (
    ImageLayout,
    Lengths,
    Margins,
    Padding,
    WindowSpec,
    channels_first,
    channels_last,
    check_rounding,
    per_axis,
    reordered,
    source_lengths,
    static_shape,
    sweeps_of,
    window_counts,
)
from symgrad.ir.signature import Learned
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known, product


def _glorot_for(layout: str) -> Callable[[Ints], Array]:
    return {"OIHW": glorot_kernel, "OHWI": glorot_ohwi}.get(str(layout), glorot_taps_first)


_Weight: TypeAlias = Annotated[Value, Learned(glorot_kernel)]
_LaidOutWeight: TypeAlias = Annotated[Value, Learned(_glorot_for, made_from="kernel_layout")]
_Bias: TypeAlias = Annotated[Value | None, Learned(0.0, unless_off="use_bias")]
_KernelLayout: TypeAlias = Literal["OIHW", "OHWI", "HWIO", "HWOI"]
PaddingMode: TypeAlias = Literal["zeros", Continuation]
_OutDType: TypeAlias = Annotated[Any, lambda name: "same" if name == "same" else as_dtype(name)]


def _settle_channels(t: Typing, base: int, rank: int, transposed: bool) -> Dim:
    """Ties the channels of the data, the weight and the bias together, and gives the result's."""
    data, weight, bias, groups = t["data"], t["weight"], t["bias"], t.attrs["groups"]
    if groups < 1 or (t.attrs["channels"] or 0) < 0:
        raise TypeMismatch("groups must be positive, and channels not negative")
    sizes = t.attrs["kernel_size"]
    taps = (None,) * rank if sizes is None else per_axis("kernel_size", sizes, rank)
    weight.unify_shape((None, None, *taps))
    bias.unify_shape((t.attrs["channels"],))
    assert weight.shape is not None and bias.shape is not None

    # A weight's first axis has all the channels of one side, and its second a group of the other's.
    sides = [bias.shape[0], None if data.shape is None else data.shape[base]]
    whole, divided = sides[::-1] if transposed else sides
    whole, part = same_dim(whole, weight.shape[0]), weight.shape[1]
    for count in whole, divided:
        if is_known(count) and count % groups:
            raise TypeMismatch(f"{count} channels do not split into {groups} groups")
    if groups == 1:
        divided = part = same_dim(divided, part)
    elif is_known(part):
        divided = same_dim(divided, part * groups)
    elif is_known(divided):
        part = divided // groups
    inputs, outputs = (whole, divided) if transposed else (divided, whole)
    weight.unify_shape((whole, part, *taps))
    bias.unify_shape((outputs,))
    if data.shape is not None:
        data.unify_shape((*data.shape[:base], inputs, *data.shape[base + 1 :]))
    return outputs


def _shapes(
    lengths_of: Callable[[Shape, list[WindowSpec], Attrs], Shape], transposed: bool
) -> Rule:
    """The rule for (*batch, channels, *spatial) data."""

    def rule(t: Typing) -> None:
        data, weight, attrs = t["data"], t["weight"], t.attrs
        if (base := attrs.get("base_axis", 1)) < 0:
            raise TypeMismatch("base_axis must not be negative")
        check_rounding(attrs["padding"], attrs.get("ceil_mode", False))
        if data.shape is not None:
            rank = len(data.shape) - base - 1
        elif weight.shape is not None:
            rank = len(weight.shape) - 2
        else:
            return
        if rank < 1:
            raise TypeMismatch("needs an axis of channels and at least one spatial axis")
        outputs = _settle_channels(t, base, rank, transposed)
        assert weight.shape is not None
        sizes = tuple(size for size in weight.shape[2:] if is_known(size))
        if 0 in sizes:
            raise TypeMismatch("the kernel is empty")
        if data.shape is not None:
            lengths: Shape = (None,) * rank
            if len(sizes) == rank:
                # How "same" splits its padding changes no length, so it needs none here.
                sweeps = sweeps_of(sizes, attrs["strides"], attrs["padding"], attrs["dilation"])
                lengths = lengths_of(data.shape[base + 1 :], sweeps, attrs)
            t.out.unify_shape((*data.shape[:base], outputs, *lengths))

    return rule


def _adjoint_lengths(counts: Shape, sweeps: list[WindowSpec], attrs: Attrs) -> Shape:
    extra = per_axis("output_padding", attrs.get("output_padding", 0), len(sweeps))
    if any(extra) and attrs["output_size"] is not None:
        raise TypeMismatch("give output_padding or output_size, not both")
    if any(more >= max(s.stride, s.dilation) for more, s in zip(extra, sweeps, strict=True)):
        raise TypeMismatch("output_padding must be less than the stride or the dilation")
    if attrs["padding"] != "same":
        return source_lengths(counts, sweeps, extra, attrs["output_size"], {False, True})
    if any(extra):
        raise TypeMismatch("padding='same' sets the lengths, so it takes no output_padding")
    extra = tuple(spec.stride - 1 for spec in sweeps)
    return source_lengths(counts, sweeps, extra, attrs["output_size"], {False})


_convolved = _shapes(lambda n, sweeps, attrs: window_counts(n, sweeps, attrs["ceil_mode"]), False)
_deconvolved = _shapes(_adjoint_lengths, True)


def _in_layouts(rule: Rule) -> Rule:
    """`rule`, which knows NCHW and OIHW, for the layouts that a node names."""

    def reorder(source: Slot, have: str, target: Slot, want: str) -> None:
        if source.shape is not None:
            if len(source.shape) != len(have):
                raise TypeMismatch(f"layout {have} has {len(have)} axes, not {len(source.shape)}")
            target.unify_shape(tuple(source.shape[have.index(letter)] for letter in want))

    def laid_out(t: Typing) -> None:
        given = [
            (t["data"], t.attrs["layout"], "NCHW"),
            (t["weight"], t.attrs["kernel_layout"], "OIHW"),
            (t.out, t.attrs.get("out_layout") or t.attrs["layout"], "NCHW"),
        ]
        data, weight, out = plain = [Slot(TensorType()) for _ in given]
        for (slot, layout, usual), twin in zip(given, plain, strict=True):
            reorder(slot, layout, twin, usual)
        weight.unify_shape((None,) * 4)
        rule(Typing([data, weight, t["bias"]], ["data", "weight", "bias"], [out], t.attrs))
        for (slot, layout, usual), twin in zip(given, plain, strict=True):
            reorder(twin, usual, slot, layout)

    return laid_out


def _with_out_dtype(t: Typing) -> None:
    data, weight, bias, dtype = t["data"], t["weight"], t["bias"], t.attrs["out_dtype"]
    if dtype == "same":
        numbers(t)
        return
    Domain.NUMBERS.check(dtype)
    weight.unify_dtype(weight.dtype or data.dtype)
    promote([data, weight], None, Domain.NUMBERS)
    bias.unify_dtype(bias.dtype or dtype)
    bias.wanted = dtype
    t.out.unify_dtype(dtype)


def _widened(operand: Value, out_dtype: DType | str) -> Value:
    """Products are summed in `out_dtype`, unless that would round a float operand first."""
    if not isinstance(out_dtype, DType):
        return operand
    is_finer = out_dtype.is_float and out_dtype.bits > operand.dtype.bits
    return cast(operand, out_dtype) if is_finer or not operand.dtype.is_float else operand


def _finished(sums: Value, bias: Value | None, out_dtype: DType | str = "same") -> Value:
    sums = cast(sums, out_dtype) if isinstance(out_dtype, DType) else sums
    return sums if bias is None else sums + bias


def _correlated(
    images: Value,
    kernel: Value,
    counts: Ints,
    groups: int,
    padding_mode: str,
    strides: Lengths,
    padding: Padding,
    dilation: Lengths,
) -> Value:
    sweeps = sweeps_of(kernel.shape[:-2], strides, padding, dilation, images.shape[1:-1])
    if padding_mode != "zeros":
        widths = [(spec.before, spec.after) for spec in sweeps]
        images = pad(images, [(0, 0), *widths, (0, 0)], mode=padding_mode)
        sweeps = [spec._replace(before=0, after=0) for spec in sweeps]
    return correlate(images, kernel, sweeps, counts, groups)


def _taps_first(weight: Value) -> Value:
    return transpose(weight, [*range(2, weight.ndim), 1, 0])


def _lengths(result: TensorType, layout: str) -> Ints:
    return static_shape(result)[layout.index("H") :][:2]


@composition(_convolved, numbers)
def conv_nd(
    data: Value,
    weight: _Weight,
    bias: _Bias = None,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    use_bias: bool = True,
    ceil_mode: bool = False,
    base_axis: int = 1,
    padding_mode: PaddingMode = "zeros",
    *,
    result: TensorType,
) -> Value:
    """Convolution over any number of spatial axes. As in PyTorch, the kernel is not flipped.

    Args:
        data: The input, `(*batch, C, *spatial)`.
        weight: The kernels, `(channels, C / groups, *kernel_size)`.
        base_axis: The axis of channels. Those before it are the batch.

    Returns:
        A tensor of shape `(*batch, channels, *out)`, where a length `n` becomes
        `(n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1`.

    Example:
        >>> sym.conv_nd(sg.Tensor([[[1.0, 2.0, 4.0]]]), [[[-1.0, 1.0]]], use_bias=False)
        Tensor([[[1., 2.]]], float64)
    """
    images = reshape_to(data, (math.prod(data.shape[:base_axis]), *data.shape[base_axis:]))
    operands = channels_last(images), _taps_first(weight)
    counts = static_shape(result)[base_axis + 1 :]
    sums = _correlated(*operands, counts, groups, padding_mode, strides, padding, dilation)
    return reshape_to(channels_first(_finished(sums, bias)), result.shape)


@composition(_in_layouts(_convolved), _with_out_dtype)
def conv2d(
    data: Value,
    weight: _LaidOutWeight,
    bias: _Bias = None,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = (1, 1),
    padding: Padding = (0, 0),
    dilation: Lengths = (1, 1),
    groups: int = 1,
    layout: ImageLayout = "NCHW",
    kernel_layout: _KernelLayout = "OIHW",
    out_layout: ImageLayout | None = None,
    out_dtype: _OutDType = "same",
    use_bias: bool = True,
    ceil_mode: bool = False,
    padding_mode: PaddingMode = "zeros",
    *,
    result: TensorType,
) -> Value:
    """Convolution of images, as `conv_nd` with a choice of layouts.

    Args:
        data: The images, by default (N, C, H, W).
        weight: The kernels, by default `(channels, C / groups, *kernel_size)`.
        out_layout: The layout of the result, by default `layout`.

    Returns:
        The feature maps, by default (N, channels, H', W'), with the lengths of `conv_nd`.

    Example:
        >>> x = sym.Variable("x", shape=(8, 3, 32, 32))
        >>> sym.conv2d(x, channels=16, kernel_size=3, strides=2, padding=1).shape
        (8, 16, 16, 16)
    """
    images = reordered(_widened(data, out_dtype), layout, "NHWC")
    kernel = reordered(_widened(weight, out_dtype), kernel_layout, "HWIO")
    counts = _lengths(result, out_layout or layout)
    sums = _correlated(images, kernel, counts, groups, padding_mode, strides, padding, dilation)
    return reordered(_finished(sums, bias, out_dtype), "NHWC", out_layout or layout)


@composition(_deconvolved, numbers)
def conv_transpose_nd(
    data: Value,
    weight: _Weight,
    bias: _Bias = None,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    use_bias: bool = True,
    output_size: Lengths | None = None,
    *,
    result: TensorType,
) -> Value:
    """Transposed convolution: the adjoint of `conv_nd`, plus a bias.

    Args:
        data: The input, `(N, C, *spatial)`.
        weight: The kernels, `(C, channels / groups, *kernel_size)`.
        padding: That of the forward convolution, which is cropped from the result.

    Returns:
        A tensor of shape `(N, channels, *out)`. Without `output_size`, a length `n` becomes
        `stride * (n - 1) + dilation * (kernel - 1) + 1 - 2 * padding`, or under `'same'`
        `stride * n`.
    """
    lengths = static_shape(result)[2:]
    sweeps = sweeps_of(weight.shape[2:], strides, padding, dilation, lengths)
    sums = correlate_adjoint(channels_last(data), _taps_first(weight), sweeps, lengths, groups)
    return channels_first(_finished(sums, bias))


@composition(_in_layouts(_deconvolved), _with_out_dtype)
def conv2d_transpose(
    data: Value,
    weight: _LaidOutWeight,
    bias: _Bias = None,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = (1, 1),
    padding: Padding = (0, 0),
    output_padding: Margins = (0, 0),
    dilation: Lengths = (1, 1),
    groups: int = 1,
    layout: ImageLayout = "NCHW",
    kernel_layout: _KernelLayout = "OIHW",
    out_dtype: _OutDType = "same",
    use_bias: bool = True,
    output_size: Lengths | None = None,
    *,
    result: TensorType,
) -> Value:
    """Transposed convolution of images, as `conv_transpose_nd` with a choice of layouts.

    Args:
        data: The images, by default (N, C, H, W).
        weight: The kernels of the `conv2d` whose adjoint this is, so their O is the C of `data`.
        padding: That of the forward convolution, which is cropped from the result.
        output_padding: What to lengthen the result by on the far side, instead of `output_size`. It
            is less than the stride or the dilation.

    Returns:
        The images, by default (N, channels, H', W'), with the lengths of `conv_transpose_nd`.

    Example:
        >>> x = sym.Variable("x", shape=(8, 16, 7, 7))
        >>> sym.conv2d_transpose(x, channels=3, kernel_size=2, strides=2).shape
        (8, 3, 14, 14)
    """
    images = reordered(_widened(data, out_dtype), layout, "NHWC")
    kernel = reordered(_widened(weight, out_dtype), kernel_layout, "HWIO")
    lengths = _lengths(result, layout)
    sweeps = sweeps_of(kernel.shape[:2], strides, padding, dilation, lengths)
    sums = correlate_adjoint(images, kernel, sweeps, lengths, groups)
    return reordered(_finished(sums, bias, out_dtype), "NHWC", layout)


_deformed = _shapes(lambda n, specs, attrs: window_counts(n, specs, False), False)


def _deformable_shapes(t: Typing) -> None:
    _deformed(t)
    data, weight, offset, mask = t["data"], t["weight"], t["offset"], t["mask"]
    if data.shape is None or weight.shape is None or t.out.shape is None:
        return
    batch, _, *counts = t.out.shape
    offset.unify_shape((batch, None, *counts))
    mask.unify_shape((batch, None, *counts))
    assert offset.shape is not None
    channels, taps, shifts = data.shape[1], product(weight.shape[2:]), offset.shape[1]
    if is_known(taps) and is_known(shifts):
        per_group = taps * len(counts)
        if shifts % per_group or not (groups := shifts // per_group):
            raise TypeMismatch(f"the offset has {shifts} channels, not a multiple of {per_group}")
        if is_known(channels) and channels % groups:
            raise TypeMismatch(f"{channels} channels do not split into {groups} offset groups")
        mask.unify_shape((batch, groups * taps, *counts))


@composition(_deformable_shapes, floats)
def deform_conv_nd(
    data: Value,
    offset: Value,
    weight: _Weight,
    bias: _Bias = None,
    mask: Value | None = None,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    use_bias: bool = True,
) -> Value:
    """Deformable convolution: `conv_nd`, with each tap sampled linearly at an offset position.

    Args:
        data: The input, `(N, C, *spatial)`. Zeros lie outside it.
        offset: The shifts, `(N, G * taps * rank, *out)`: one along each spatial axis, as in (y, x),
            for each tap of the kernel and each of G groups of input channels.
        weight: The kernels, `(channels, C / groups, *kernel_size)`.
        mask: Optional factors on the samples, `(N, G * taps, *out)`.

    Returns:
        A tensor of shape `(N, channels, *out)`.
    """
    (batch, inputs, *lengths), sizes, counts = data.shape, weight.shape[2:], offset.shape[2:]
    rank, tap_count = len(sizes), math.prod(sizes)
    offset_groups = offset.shape[1] // (tap_count * rank)
    # Each offset group is sampled as an image of its own.
    shape = (batch * offset_groups, *sizes, *counts)
    images = reshape_to(data, (shape[0], inputs // offset_groups, *lengths))
    shifts = reshape_to(offset, (shape[0], tap_count, rank, *counts))
    taps = []
    for axis, spec in enumerate(sweeps_of(sizes, strides, padding, dilation, data.shape[2:])):
        tap, window = positions_along(shape, 1 + axis), positions_along(shape, 1 + rank + axis)
        regular = window * spec.stride + tap * spec.dilation - spec.before
        taps.append(taps_at(regular + reshape_to(slice_axis(shifts, 2, axis, 1), shape)))
    samples = sum_(weighted_taps(channels_last(images), positions_along(shape, 0), taps), -2)
    if mask is not None:
        samples = samples * reshape_to(mask, (*shape, 1))
    # Each tap's samples become a channel of a pointwise convolution.
    columns = reshape_to(channels_first(samples), (batch, inputs * tap_count, *counts))
    kernel = reshape_to(weight, (weight.shape[0], weight.shape[1] * tap_count, *[1] * rank))
    return conv_nd(columns, kernel, bias, groups=groups, use_bias=bias is not None)

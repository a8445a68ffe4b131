"""Layers whose weights are quantised on the way in, and trained as if they were not.

Args:
    data: The input, `(*batch, C, *spatial)`.
    weight: The kernels, `(channels, C / groups, *kernel_size)`.
    bias: One number for each output, which is not quantised.
    fixed: Marks the weights that are quantised. Like `weight`, it is a parameter that calls change.
    num_bits: A quantised weight is 0, or has one of `2 ** (num_bits - 2)` magnitudes from that of
        the largest weight down.
    inq_iterations: The calls, counted from 0, that each fix half of the free weights. The last one
        listed fixes all.
    selection_algorithm: Which half: the `'largest_abs'`, or with `'random'` each by a coin toss.
    channels: The number of output channels.
    kernel_size: The kernel's lengths.
    strides: The step between windows.
    padding: The zeros around the data.
    dilation: The step between the elements of a window.
    groups: The number of groups that the channels split into.
    use_bias: Whether a bias is added.
    ceil_mode: Whether the number of windows is rounded up.
    base_axis: The axis of channels.
    stored_weight: State: the weight that the last call used.
    stored_fixed: State: which weights were fixed after the last call.
    calls: State: the number of calls so far.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote, tie_dtypes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.initializers import glorot_kernel, glorot_normal
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.arithmetic import round_, sign
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.convolution import conv_nd
from symgrad.ir.ops.draws import Draws, tie_stream
from symgrad.ir.ops.indirect import scatter_sum
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.products import dense
from symgrad.ir.ops.reductions import reduce_max, sum_
from symgrad.ir.ops.sorting import argsort_rows
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.special import log
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import Lengths, Margins
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.signature import Learned
from symgrad.ir.streams import Seed, Stream
from symgrad.ir.types import Ints

_Kernel: TypeAlias = Annotated[Value, Learned(glorot_kernel)]
_Bias: TypeAlias = Annotated[Value | None, Learned(0.0, unless_off="use_bias")]
_State: TypeAlias = Annotated[Value, Learned(0, trainable=False)]
_Selection: TypeAlias = Literal["largest_abs", "random"]

_INQ_STATE = ("weight", "fixed", "stored_weight", "stored_fixed", "calls", "stream")


def _quantising(
    plain: Op, state: Sequence[str], extra_rule: Callable[[Typing], None]
) -> Callable[[Callable[..., Any]], Op]:
    """Defines a variant of `plain` whose further outputs are the next values of `state`."""

    def shapes(t: Typing) -> None:
        plain.shape(t)
        extra_rule(t)
        for role, following in zip(state, t.outputs[1:], strict=True):
            tie_shapes(t[role], following)
        plain.shape(t)

    def dtypes(t: Typing) -> None:
        used = {"data", "weight", "bias", "binary_weight", "stored_weight"}
        promote([t[role] for role in t.roles if role in used], t.out, Domain.FLOATS)
        for role, following in zip(state, t.outputs[1:], strict=True):
            tie_dtypes(t[role], following)

    mutated = [(role, index) for index, role in enumerate(state, 1)]
    return composition(
        shapes, dtypes, output_count=lambda attrs: 1 + len(state), state=lambda attrs: mutated
    )


@_quantising(conv_nd, ["binary_weight"], lambda t: tie_shapes(t["weight"], t["binary_weight"]))
def binary_connect_conv(
    data: Value,
    weight: _Kernel,
    binary_weight: _State,
    bias: _Bias = None,
    quantize_zero_to: float = 1.0,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = 1,
    padding: Margins = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    use_bias: bool = True,
    ceil_mode: bool = False,
    base_axis: int = 1,
) -> list[Value]:
    """BinaryConnect: `conv_nd` with the signs of its weight.

    `weight` gets the gradient of its signs, unchanged.

    Args:
        binary_weight: A parameter in which each call stores those signs.
        quantize_zero_to: What an exact 0 becomes.

    Returns:
        The convolution, `(*batch, channels, *out)`.
    """
    signs = straight_through(where(equal(weight, 0), quantize_zero_to, sign(weight)), weight)
    options = channels, kernel_size, strides, padding, dilation, groups, use_bias, ceil_mode
    return [conv_nd(data, signs, bias, *options, base_axis), signs]


def _inq_types(t: Typing) -> None:
    if t.attrs["num_bits"] < 2:
        raise TypeMismatch("num_bits must be at least 2: one for the sign, and one for zero")
    if min(t.attrs["inq_iterations"], default=0) < 0:
        raise TypeMismatch("inq_iterations must not be negative")
    tie_shapes(t["weight"], t["fixed"], t["stored_weight"], t["stored_fixed"])
    t["stored_fixed"].unify_dtype(DType.bool)
    t["calls"].unify_shape(())
    t["calls"].unify_dtype(DType.int64)
    tie_stream(t)


def _nearest_power_of_two(magnitude: Value) -> Value:
    """Ties round up. The logarithm gives only a first guess, so its rounding cannot matter."""
    half_guess = 2.0 ** (round_(log(magnitude) / math.log(2)) - 1)
    return half_guess * where(magnitude < 1.5 * half_guess, cast(1, magnitude.dtype), 2)


def _as_powers_of_two(weight: Value, num_bits: int) -> Value:
    magnitude = abs(weight)
    highest = _nearest_power_of_two(reduce_max(magnitude, range(weight.ndim)))
    lowest = highest * 2.0 ** (1 - 2 ** min(num_bits - 2, 12))  # float64 has 2**11 exponents
    nearest = clip(_nearest_power_of_two(magnitude), lowest, highest)
    return where(magnitude < lowest / 2, 0, sign(weight) * nearest)


def _larger_half(weight: Value, is_fixed: Value) -> Value:
    """Marks half of the free weights, rounded down."""
    keys = reshape_to(where(is_fixed, 1, -abs(weight)), [weight.size])
    chosen = cast(iota(weight.size) < sum_(~is_fixed) // 2, DType.int32)
    marks = scatter_sum(full(keys.shape, 0, DType.int32), argsort_rows(keys), chosen, 0)
    return reshape_to(marks > 0, weight.shape)


def _next_inq_state(
    state: Sequence[Value], num_bits: int, iterations: Ints, selection: _Selection
) -> list[Value]:
    """The values of `_INQ_STATE` after a call. The first is the weight to compute with."""
    weight, fixed, stored_weight, stored_fixed, calls, stream = state
    draws = Draws(stream)
    restored = where(stored_fixed, stored_weight, weight)
    is_fixed = cast(fixed, DType.bool)
    if halvings := iterations[:-1]:
        is_due = sum_(equal(constant(halvings, DType.int64), calls)) > 0
        is_random = selection == "random"
        half = draws.coins(0.5, weight.shape) if is_random else _larger_half(restored, is_fixed)
        is_fixed |= is_due & half
    if iterations:
        is_fixed |= equal(calls, iterations[-1])
    used = where(is_fixed, _as_powers_of_two(restored, num_bits), restored)
    used = straight_through(used, weight)
    return [used, cast(is_fixed, fixed.dtype), used, is_fixed, calls + 1, draws.rest()]


@_quantising(dense, _INQ_STATE, _inq_types)
def inq_dense(
    data: Value,
    weight: Annotated[Value, Learned(glorot_normal)],
    fixed: _State,
    bias: _Bias = None,
    num_bits: int = 4,
    inq_iterations: Ints = (),
    selection_algorithm: _Selection = "largest_abs",
    seed: Seed = -1,
    units: Ints | None = None,
    use_bias: bool = True,
    base_axis: int | None = None,
    weight_layout: Literal["OI", "IO"] = "OI",
    *,
    stored_weight: _State,
    stored_fixed: _State,
    calls: _State,
    stream: Stream,
) -> list[Value]:
    """Incremental network quantisation: `dense`, whose weights become powers of two in stages.

    Gradients are those of `dense`. An optimiser may move a fixed weight; the next call restores it.

    Args:
        data: The input, (..., inputs).
        weight: The weights, (units, inputs).
        units: The number of outputs, or their shape.
        base_axis: If given, the axes of `data` from this one on are merged into `inputs`.
        weight_layout: `'OI'`, or `'IO'` for a weight of shape (inputs, units).

    Returns:
        A tensor of shape (..., units).
    """
    state = weight, fixed, stored_weight, stored_fixed, calls, stream
    following = _next_inq_state(state, num_bits, inq_iterations, selection_algorithm)
    return [dense(data, following[0], bias, units, use_bias, base_axis, weight_layout), *following]


@_quantising(conv_nd, _INQ_STATE, _inq_types)
def inq_conv(
    data: Value,
    weight: _Kernel,
    fixed: _State,
    bias: _Bias = None,
    num_bits: int = 4,
    inq_iterations: Ints = (),
    selection_algorithm: _Selection = "largest_abs",
    seed: Seed = -1,
    channels: int | None = None,
    kernel_size: Lengths | None = None,
    strides: Lengths = 1,
    padding: Margins = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    use_bias: bool = True,
    ceil_mode: bool = False,
    base_axis: int = 1,
    *,
    stored_weight: _State,
    stored_fixed: _State,
    calls: _State,
    stream: Stream,
) -> list[Value]:
    """Incremental network quantisation of `conv_nd`, as `inq_dense` is of `dense`.

    Returns:
        The convolution, `(*batch, channels, *out)`.
    """
    state = weight, fixed, stored_weight, stored_fixed, calls, stream
    following = _next_inq_state(state, num_bits, inq_iterations, selection_algorithm)
    options = channels, kernel_size, strides, padding, dilation, groups, use_bias, ceil_mode
    return [conv_nd(data, following[0], bias, *options, base_axis), *following]

"""Keeping a random part of a tensor: dropout and random choice."""

import math
from typing import Annotated, Literal

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.cumulative import running_sum
from symgrad.ir.ops.draws import Draws, drawing, lengths_of, tie_stream
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import isfinite, where
from symgrad.ir.ops.reductions import reduce_max, reduce_min, sum_
from symgrad.ir.ops.sorting import argsort_rows
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import log
from symgrad.ir.ops.surrogate import share_gradient
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.sizes import surely_at_most, typical
from symgrad.ir.streams import Seed, Stream, new_stream
from symgrad.ir.types import Ints, TensorType, is_known


def _dropout_shapes(t: Typing) -> None:
    if not 0 <= t.attrs["rate"] <= 1:
        raise TypeMismatch("rate must lie between 0 and 1")
    tie_shapes(t["data"], t.out)


def _dropout_dtypes(t: Typing) -> None:
    promote(t.inputs[:1], t.out, Domain.FLOATS)
    if t.attrs["training"]:
        tie_stream(t)


@composition(
    _dropout_shapes,
    _dropout_dtypes,
    output_count=lambda attrs: 2 if attrs["training"] else 1,
    state=lambda attrs: [("stream", 1)] if attrs["training"] else [],
)
def dropout(
    data: Value,
    rate: float = 0.5,
    training: bool = False,
    seed: Seed = -1,
    scale_at: Literal["train", "test"] = "train",
    *,
    stream: Annotated[Value | None, new_stream(unless_off="training")] = None,
) -> list[Value]:
    """Zeroes random elements in training.

    Args:
        data: The input.
        rate: The probability that an element is zeroed.
        training: Whether to drop anything. It is off by default.
        scale_at: With `'train'`, training divides the survivors by `1 - rate`, and inference is the
            identity. With `'test'`, inference multiplies by `1 - rate` instead.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> np.unique(sym.dropout(sg.Tensor(np.ones(100)), 0.5, training=True).data)
        array([0., 2.])
    """
    if not training or stream is None:
        return [data * (1 - rate) if scale_at == "test" else data]
    draws = Draws(stream)
    survivors = data * (1 / (1 - rate)) if scale_at == "train" and rate < 1 else data
    return [where(draws.coins(rate, data.shape), 0, survivors), draws.rest()]


def _chosen_shape(t: Typing) -> None:
    picks = t.attrs["shape"] or (1,)
    if any(count < 0 for count in picks):
        raise TypeMismatch("a length must not be negative")
    tie_shapes(*t.inputs)
    if (data := t["data"].shape) is None:
        return
    if data == ():
        raise TypeMismatch("a scalar has no axis to pick along")
    count, length = math.prod(picks), data[-1]
    if is_known(length) and not (length and t.attrs["replace"]) and count > length:
        raise TypeMismatch(f"cannot pick {count} of {length} elements")
    t.out.unify_shape(data[:-1] + picks)


def _chosen_dtype(t: Typing) -> None:
    same_dtype(t)
    if t["weights"].literal is not None:
        t["weights"].wanted = DType.float64


def _count_reached(rising: Value, levels: Value) -> Value:
    """For each of a row's `levels`, how many of that row's `rising` values it reaches.

    The search has two steps, each over the square root of their number.
    """
    rows, length = rising.shape
    width = math.isqrt(typical(length))
    while width > 1 and not surely_at_most(2 * width, length):
        width //= 2
    table = reshape_to(rising, (rows, 1, length))
    levels = reshape_to(levels, (*levels.shape, 1))
    block_ends = slice_axis(table, 2, width - 1, length // width, step=width)
    start = sum_(block_ends <= levels, 2, keepdims=True) * width
    block = gather(table, minimum(start + iota(width), length - 1), 2)
    return reshape_to(start + sum_(block <= levels, 2, keepdims=True), levels.shape[:2])


def _picks(draws: Draws, weights: Value, count: int, replace: bool) -> Value:
    """`count` positions in each row of `weights`."""
    rows, length = weights.shape
    greatest = reduce_max(weights, [1])
    is_valid = (reduce_min(weights, [1]) >= 0) & (greatest > 0) & isfinite(greatest)
    reason = "weights must be finite, none negative, and not all zero"
    shares = weights / checked(greatest, is_valid, reason)
    if replace:
        totals = running_sum(shares, 1)
        levels = draws.uniform((rows, count)) * slice_axis(totals, 1, length - 1, 1)
        return minimum(_count_reached(totals, levels), length - 1)
    # Each element arrives after an exponential wait, at a rate that is its weight.
    log_waits = log(maximum(-draws.log_uniform((rows, length)), 2.0**-64)) - log(shares)
    suffices = (sum_(shares > 0, 1, keepdims=True) >= count) | ~is_valid  # one complaint will do
    earliest = slice_axis(argsort_rows(log_waits), 1, 0, count)
    return checked(earliest, suffices, f"fewer than {count} weights are above zero")


@drawing(_chosen_shape, _chosen_dtype)
def random_choice(
    data: Value,
    weights: Value,
    shape: Ints = (),
    replace: bool = True,
    seed: Seed = -1,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """Picks random elements along the last axis, in proportion to their weights.

    By convention `weights` gets the same gradient as `data`.

    Args:
        data: The elements to pick from, (..., n).
        weights: Their weights, in the same shape. Weights that are negative, not finite or all zero
            raise `ValueError`, as do too few above zero without `replace`.
        shape: The shape of the picks from each row. An empty one means `(1,)`.
        replace: Whether an element may be picked again.

    Returns:
        The picks, `(..., *shape)`.
    """
    if 0 in lengths_of(result):
        return [full(result.shape, 0, data.dtype), stream]
    draws = Draws(stream)
    data, weights = (reshape_to(x, (x.size // x.shape[-1], x.shape[-1])) for x in (data, weights))
    positions = _picks(draws, cast(weights, DType.float64), math.prod(shape), replace)
    picked = gather(data, positions, 1)
    if data.dtype.is_float:
        picked = share_gradient(picked, cast(gather(weights, positions, 1), data.dtype))
    return [reshape_to(picked, result.shape), draws.rest()]

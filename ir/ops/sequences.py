"""Batches of sequences whose lengths differ.

A packed batch lists step after step, and in each only the sequences that are still live, longest
first. Lengths that are plain numbers are attributes, so that the packed shape is known at once.
"""

from typing import Any

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import any_values, holding, same_dtype, tie_dtypes
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.cumulative import cumsum
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.sorting import argsort
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.taking import take, take_at
from symgrad.ir.ops.views import reshape_to, transpose
from symgrad.ir.shape_rules import forwards
from symgrad.ir.signature import Number
from symgrad.ir.sizes import greatest_of
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known


def _batched(steps: Dim, count: int, batch_first: bool) -> Shape:
    return (count, steps) if batch_first else (steps, count)


def _padded(*sequences: Shape, batch_first: bool, padding_value: float) -> Shape:
    if len(set(map(len, sequences))) > 1 or not sequences[0]:
        raise TypeMismatch("the sequences must have the same number of axes, and at least one")
    step = sequences[0][1:]
    for shape in sequences[1:]:
        step = tuple(map(same_dim, step, shape[1:]))
    lengths = [shape[0] for shape in sequences]
    known = [length for length in lengths if is_known(length)]
    longest = greatest_of(known) if len(known) == len(lengths) else None
    return _batched(longest, len(sequences), batch_first) + step


@composition(forwards(_padded), holding("padding_value", any_values))
def pad_sequence(
    *sequences: Value, batch_first: bool = False, padding_value: Number = 0.0
) -> Value:
    """Pads sequences at the end to the length of the longest, and stacks them.

    Args:
        sequences: A list of B tensors, (T_i, ...).
        batch_first: Whether the result is (B, T_max, ...).
        padding_value: The number to pad with.

    Returns:
        The batch, by default (T_max, B, ...).

    Example:
        >>> sym.pad_sequence([sg.Tensor([1, 2]), sg.Tensor([3])], batch_first=True)
        Tensor([[1, 2],
                [3, 0]], int64)
    """
    longest = greatest_of(sequence.shape[0] for sequence in sequences)
    whole = [(0, 0)] * (sequences[0].ndim - 1)
    padded = [pad(x, [(0, longest - x.shape[0]), *whole], padding_value) for x in sequences]
    return stack(padded, axis=0 if batch_first else 1)


def longest_first(lengths: Ints | Array) -> Array:
    """The order of the sequences within a packed step. Equally long ones keep theirs."""
    return np.argsort(-np.array(lengths), kind="stable")


def _padded_rows(lengths: Ints, steps: int, batch_first: bool) -> Array:
    """Where each packed row lies in the padded batch, with its first two axes merged."""
    order = longest_first(lengths)
    step, rank = np.nonzero(np.arange(steps)[:, None] < np.array(lengths)[order])
    rows: Array = order[rank] * steps + step if batch_first else step * len(lengths) + order[rank]
    return rows


def _check_lengths(lengths: Ints, steps: Dim) -> None:
    if min(lengths, default=0) < 1:
        raise TypeMismatch("needs at least one sequence, and at least one step in each")
    if is_known(steps) and max(lengths) > steps:
        raise TypeMismatch(f"a sequence of length {max(lengths)} does not fit {steps} steps")


def _packed(t: Typing) -> None:
    lengths, padded = t.attrs["lengths"], t["padded"].shape
    _check_lengths(lengths, None)
    if t.attrs["enforce_sorted"] and list(lengths) != sorted(lengths, reverse=True):
        raise TypeMismatch("the lengths must not increase: sort them, or pass enforce_sorted=False")
    if padded is not None:
        if len(padded) < 2:
            raise TypeMismatch("needs an axis of steps and an axis of sequences")
        steps, count = padded[1::-1] if t.attrs["batch_first"] else padded[:2]
        if is_known(count) and count != len(lengths):
            raise TypeMismatch(f"there are {len(lengths)} lengths for {count} sequences")
        _check_lengths(lengths, steps)
        t.out.unify_shape((sum(lengths), *padded[2:]))


@composition(_packed, same_dtype, public=False)
def pack_steps(
    padded: Value, lengths: Ints, batch_first: bool = False, enforce_sorted: bool = False
) -> Value:
    """The live rows of a padded batch, packed."""
    first, second, *step = padded.shape
    major, minor = np.divmod(_padded_rows(lengths, max(lengths), True), max(lengths))
    if not batch_first:
        major, minor = minor, major
    rows = constant(major) * second + constant(minor)  # `second` may be symbolic
    return take_at(reshape_to(padded, (first * second, *step)), rows, 0)


def _unpacked(packed: Shape, lengths: Ints, steps: int, batch_first: bool, **_: Any) -> Shape:
    _check_lengths(lengths, steps)
    if not packed or (is_known(packed[0]) and packed[0] != sum(lengths)):
        raise TypeMismatch(f"these lengths need {sum(lengths)} packed rows")
    return _batched(steps, len(lengths), batch_first) + packed[1:]


@composition(forwards(_unpacked), holding("padding_value", same_dtype), public=False)
def unpack_steps(
    packed: Value,
    lengths: Ints,
    steps: int,
    batch_first: bool = False,
    padding_value: Number = 0.0,
    *,
    result: TensorType,
) -> Value:
    """The inverse of `pack_steps`, padded to `steps`."""
    sources = np.full(steps * len(lengths), -1)
    sources[_padded_rows(lengths, steps, batch_first)] = np.arange(sum(lengths))
    is_live = (sources >= 0).reshape(-1, *[1] * (packed.ndim - 1))
    rows = take_at(packed, constant(np.maximum(sources, 0)), 0)
    return reshape_to(where(is_live, rows, full((), padding_value, packed.dtype)), result.shape)


def _steps_and_count(padded: Shape, batch_first: bool) -> Shape:
    if len(padded) < 2:
        raise TypeMismatch("needs an axis of steps and an axis of sequences")
    return padded[1::-1] if batch_first else padded[:2]


def _live_shapes(t: Typing) -> None:
    steps, count = _steps_and_count(t["padded"].shape or (None, None), t.attrs["batch_first"])
    if t["padded"].shape == () or len(lengths := t["lengths"].shape or (None,)) != 1:
        raise TypeMismatch("needs a padded batch, and a vector of lengths")
    count = same_dim(count, lengths[0])
    t["lengths"].unify_shape((count,))
    for output, shape in zip(t.outputs, [(steps, count), (count,), (count,)], strict=True):
        output.unify_shape(shape)


def _live_dtypes(t: Typing) -> None:
    for output, dtype in zip(t.outputs, (DType.bool, DType.int64, DType.int64), strict=True):
        output.unify_dtype(dtype)


@composition(
    _live_shapes,
    _live_dtypes,
    output_count=lambda attrs: 3,
    gradient=[None, None],
    typing_only=lambda attrs: [0],
    public=False,
)
def live_steps(
    padded: Value, lengths: Value, batch_first: bool = False, enforce_sorted: bool = False
) -> list[Value]:
    """For lengths that are computed: a (T, B) mask of what is packed, whose columns are the
    sequences longest first; that order; and its inverse."""
    steps, count = padded.shape[1::-1] if batch_first else padded.shape[:2]
    whole = cast(lengths, DType.int64)
    fits = (whole >= 1) & (whole <= steps) & equal(cast(whole, lengths.dtype), lengths)
    whole = checked(whole, fits, "each length must be a whole number from 1 to the number of steps")
    order = argsort(-whole)
    if enforce_sorted:
        reason = "the lengths must not increase: sort them, or pass enforce_sorted=False"
        order = checked(order, equal(order, iota(count)), reason)
    live = reshape_to(iota(steps), (steps, 1)) < take(whole, order, 0)
    return [live, order, argsort(order)]


def _unpacked_shapes(t: Typing) -> None:
    packed, sizes, places = (slot.shape for slot in t.inputs)
    if packed == () or any(shape is not None and len(shape) != 1 for shape in (sizes, places)):
        raise TypeMismatch("needs packed rows, and vectors of batch sizes and of places")
    (longest,), (count,), steps = sizes or (None,), places or (None,), t.attrs["steps"]
    if steps is not None and (steps < 0 or (is_known(longest) and longest > steps)):
        raise TypeMismatch(f"a sequence of length {longest} does not fit {steps} steps")
    if packed is not None:
        batch = longest if steps is None else steps, count
        t.out.unify_shape((batch[::-1] if t.attrs["batch_first"] else batch) + packed[1:])
    t.outputs[1].unify_shape((count,))


def _unpacked_dtypes(t: Typing) -> None:
    tie_dtypes(t["packed"], t.out)
    t.outputs[1].unify_dtype(DType.int64)
    t["batch_sizes"].wanted = t["places"].wanted = DType.int64


@composition(
    _unpacked_shapes,
    holding("padding_value", _unpacked_dtypes),
    output_count=lambda attrs: 2,
    takes_gradient=lambda attrs, index: index == 0,
    public=False,
)
def unpack_rows(
    packed: Value,
    batch_sizes: Value,
    places: Value,
    steps: int | None = None,
    batch_first: bool = False,
    padding_value: Number = 0.0,
    *,
    result: TensorType,
) -> list[Value]:
    """As `unpack_steps`, from the tensors of a packed batch. It gives the lengths too."""
    reason = "the packed data must have a row for each step of each sequence"
    sizes = checked(batch_sizes, equal(sum_(batch_sizes), packed.shape[0]), reason)
    sizes = sizes if steps is None else pad(sizes, [(0, steps - sizes.shape[0])], 0)
    starts, sizes = (reshape_to(x, (*sizes.shape, 1)) for x in (cumsum(sizes) - sizes, sizes))
    is_live, rows = places < sizes, starts + places
    lengths, padding = sum_(is_live, 0), full(result.shape, padding_value, packed.dtype)
    if packed.shape[0] == 0:
        return [padding, lengths]
    if batch_first:
        is_live, rows = transpose(is_live), transpose(rows)
    found = take(packed, where(is_live, rows, 0), 0)
    is_live = reshape_to(is_live, is_live.shape + (1,) * (packed.ndim - 1))
    return [where(is_live, found, padding), lengths]

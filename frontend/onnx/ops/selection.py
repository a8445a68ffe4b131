"""Operators whose output lengths depend on data.

Each has two forms. The standard one needs its operand's elements when the graph is compiled. The
*counted* one, which `computed_lengths` puts in its place, takes `data_length` nodes as well.
"""

import operator
from collections.abc import Sequence

import numpy as np

from symgrad.ir.dtypes import DType, widened_array
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import zeros
from symgrad.ir.ops.data_lengths import marked_coordinates, marked_positions, run_summary
from symgrad.ir.ops.sorting import argsort
from symgrad.ir.ops.taking import take
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.types import TensorType
from symgrad.onnx.ops.registry import Known, converts
from symgrad.passes.size_arrays import array_of, pinned
from symgrad.passes.static_values import exact_constant, static_constant

COUNTED = ".counted"
"""The suffix of a counted form's name."""


def _empty(extent: TensorType) -> Value:
    return zeros(extent.shape, DType.bool)


@converts("NonZero")
def _non_zero(data: Known) -> Value:
    return exact_constant(np.argwhere(data).T.astype(np.int64))


@converts("NonZero" + COUNTED)
def _counted_non_zero(data: Value, mask: Value, extent: TensorType) -> Value:
    return marked_coordinates(mask, _empty(extent))


@converts("Compress")
def _compress(data: Value, condition: Known, *, axis: int | None = None) -> Value:
    return take(data, exact_constant(np.flatnonzero(condition)), axis)


@converts("Compress" + COUNTED)
def _counted_compress(
    data: Value, condition: Value, extent: TensorType, *, axis: int | None = None
) -> Value:
    return take(data, marked_positions(condition, static_shape(extent)[0]), axis)


@converts("Unique")
def _unique(data: Known, *, axis: int | None = None, sorted: int = 1) -> Sequence[Value]:
    _, first, inverse, counts = np.unique(widened_array(pinned(data)), True, True, True, axis)
    summary = (exact_constant(x.ravel().astype(np.int64)) for x in (first, inverse, counts))
    return _distinct(exact_constant(data), *summary, axis=axis, is_sorted=sorted)


@converts("Unique" + COUNTED)
def _counted_unique(
    data: Value,
    order: Value,
    starts: Value,
    extent: TensorType,
    *,
    axis: int | None = None,
    sorted: int = 1,
) -> Sequence[Value]:
    summary = run_summary.outputs(order, starts, _empty(extent))
    return _distinct(data, *summary, axis=axis, is_sorted=sorted)


def _distinct(data: Value, *summary: Value, axis: int | None, is_sorted: int) -> Sequence[Value]:
    """The outputs of `Unique`, given the last three in sorted order."""
    first, inverse, counts = summary
    if not is_sorted:
        order = argsort(first)
        first, inverse, counts = (
            take(first, order),
            take(argsort(order), inverse),
            take(counts, order),
        )
    return take(data, first, axis), first, inverse, counts


@converts("Identity" + COUNTED)
def _counted_identity(like: TensorType, *extents: TensorType) -> Value:
    """A few integers as lengths. Each has two extents: for its positive and its negative part."""
    assert like.dtype is not None
    lengths = [static_shape(extent)[0] for extent in extents]
    elements = map(operator.sub, lengths[::2], lengths[1::2])
    return static_constant(array_of(elements, static_shape(like), like.dtype), like.dtype)

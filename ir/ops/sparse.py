"""Sparse sums: values of a lowered graph that are zero except where scatters have added to them.

The gradient of a gather is one. Read as a list of rows, it can be added to an accumulator or
applied to a parameter at the cost of the lookup, and the table of zeros is never made.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.layout import Layout
from symgrad.ir.ops.addressing import Selection
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.overwriting import counting, last_occurrence, scatter_set
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import converted
from symgrad.ir.ops.views import (
    broadcast,
    concatenate,
    permutation,
    place,
    reshape_to,
    slice_,
    slice_axis,
    transpose,
)
from symgrad.ir.primitives import Elementwise, View
from symgrad.ir.shape_rules import replaced
from symgrad.ir.sizes import typical
from symgrad.ir.types import Ints


def is_sparse(count: int, size: int) -> bool:
    """Whether a sum that adds to `count` of `size` elements is worth keeping as a list."""
    return 4 * typical(count) <= typical(size)


class Term(NamedTuple):
    """`values`, added at a selection of an array."""

    selection: Selection
    values: Value


class SparseSum(NamedTuple):
    shape: Ints
    terms: Sequence[Term]

    def is_worthwhile(self, repeats: int = 1) -> bool:
        count = sum(term.values.size for term in self.terms)
        return is_sparse(repeats * count, math.prod(self.shape))

    @property
    def is_indexed(self) -> bool:
        """Whether a run-time index places any of it, rather than fixed slices alone."""
        return any(term.selection.offsets for term in self.terms)

    @property
    def width(self) -> int:
        """The size of the rows that every term adds to whole."""
        return min(term.selection.row_width(self.shape) for term in self.terms)

    def rows(self, dtype: DType) -> Iterator[tuple[Value, Value]]:
        """For each term, the numbers of its rows and a matrix of their values."""
        width = self.width
        for selection, values in self.terms:
            matrix = reshape_to(values, (values.size // width, width))
            yield selection.rows(width), cast(matrix, dtype)

    def added_to(self, base: Value) -> Value:
        for selection, values in self.terms:
            merged, positions = selection.in_array(self.shape)
            updates = cast(reshape_to(values, replaced(merged, 1, positions.size)), base.dtype)
            base = scatter_sum(reshape_to(base, merged), positions, updates, 1)
        return reshape_to(base, self.shape)


def unwrapped(value: Value) -> Value:
    """Without the operators that change nothing, of which decomposition leaves many."""
    while _is_identity(value.node):
        value = value.node.inputs[-1]
    return value


def _is_identity(node: Node) -> bool:
    if node.op not in (broadcast, reshape_to, cast, slice_, place, transpose):
        return False
    order = permutation(node.attrs["axes"], node.out.ndim) if node.op is transpose else ()
    is_moved = not all(surely_equal(start, 0) for start in node.attrs.get("starts", ()))
    is_reordered = is_moved or list(order) != sorted(order)
    return not is_reordered and surely_equal(node.inputs[-1].type, node.out.type)


def as_number(value: Value) -> float | None:
    """The number that fills a value, if it is a repeated constant."""
    casts = []
    while isinstance(value.node.op, View) or value.node.op is cast:
        casts += [value.dtype] * (value.node.op is cast)
        value = value.node.inputs[0]
    if (array := value.constant_value) is None or array.size != 1:
        return None
    return float(functools.reduce(converted, reversed(casts), array).item())


def as_sparse_sum(value: Value) -> SparseSum | None:
    """Walks back from a float, through the adjoints of views, tracking where each element lands."""
    terms, visited = [], set()
    pending: list[tuple[Value, Layout | None]] = [(value, Layout.dense(value.shape))]
    while pending:
        part, layout = pending.pop()
        part = unwrapped(part)
        if part.size == 0 or as_number(part) == 0:
            continue
        node, op, inputs = part.node, part.node.op, part.node.inputs
        if layout is None or not part.dtype.is_float:
            return None
        if op in (reshape_to, cast, broadcast) and surely_equal(inputs[0].size, part.size):
            pending.append((inputs[0], layout.reshaped(inputs[0].shape)))
        elif op is transpose:
            order = permutation(node.attrs["axes"], part.ndim)
            pending.append(
                (inputs[0], layout.transposed(tuple(map(order.index, range(part.ndim)))))
            )
        elif op is reduce_sum:
            pending.append((inputs[0], layout.broadcast(inputs[0].shape)))
        elif op is add and inputs[0].shape == inputs[1].shape and node not in visited:
            visited.add(node)  # a shared sum could be walked exponentially often
            pending += [(operand, layout) for operand in inputs]
        elif op is scatter_sum:
            (base, positions, updates), axis = inputs, node.attrs["axis"]
            *strides, step = layout.indexed(axis, updates.shape).strides
            targets = Layout(updates.shape, (*strides,), layout.offset)
            terms.append(Term(Selection(targets, [(positions, step)]), updates))
            pending.append((base, layout))
        elif op is place and as_number(inputs[0]) == 0:
            piece = inputs[1], layout.sliced(shape=inputs[1].shape, **node.attrs)
            if _is_scattered(inputs[1]):
                pending.append(piece)
            else:
                terms.append(Term(Selection(piece[1]), piece[0]))
        else:
            return None
    return SparseSum(value.shape, [term for term in reversed(terms) if term.values.size])


def _is_scattered(value: Value) -> bool:
    """Whether a value is views of a scatter into zeros, as the gradient of `x[1:][i]` holds."""
    while (value := unwrapped(value)).node.op in (reshape_to, transpose, cast):
        value = value.node.inputs[0]
    return value.node.op in (scatter_sum, place) and as_number(value.node.inputs[0]) == 0


def update_rows(old: Value, new: Value, sparse: Value, total: SparseSum) -> Value:
    """`new` on the rows that `total`, which is `sparse`, adds to, and `old` on the others."""
    numbers, rows = _rows_of_map(new, sparse, total, old)
    table = reshape_to(old, (old.size // total.width, total.width))
    return reshape_to(scatter_set(table, numbers, rows, 0, "equal"), old.shape)


def sum_rows(mapped: Value, sparse: Value, total: SparseSum) -> Value:
    """The sum of an elementwise function of `sparse` that is zero where that is."""
    numbers, rows = _rows_of_map(mapped, sparse, total)
    last = last_occurrence(numbers, 0, mapped.size // total.width)
    is_last = equal(cast(last, DType.int64), counting(numbers, 0))
    return reduce_sum(where(is_last, rows, full((), 0, rows.dtype)), (0, 1))


def _rows_of_map(
    new: Value, sparse: Value, total: SparseSum, old: Value | None = None
) -> tuple[Value, Value]:
    """The numbers of the rows that `total` adds to, as a column, and those rows of `new`.

    `new` is an elementwise function of `sparse`, `old` and others, and is computed on those rows
    alone. Repeated rows are summed first, in order, so each gets the bits that the dense one has.
    """
    # A rounding to 16 bits applies to the totals, so it counts as part of `new`.
    while (sparse := unwrapped(sparse)).node.op is cast:
        sparse = sparse.node.inputs[0]
    width, terms = total.width, [*total.rows(sparse.dtype)]
    table = new.size // width, width
    numbers = concatenate([numbers for numbers, _ in terms], axis=0)
    numbers = reshape_to(numbers, (numbers.size, 1))
    rows = {sparse: _totals([values for _, values in terms], numbers, table[0])}

    def rows_of(value: Value) -> Value:
        if value in rows or (value := unwrapped(value)) in rows:
            return rows[value]
        if value.size == 1:
            return reshape_to(value, ())
        return gather(reshape_to(broadcast(value, new.shape), table), numbers, 0)

    for node in toposort([new], _NotMaps(sparse, old)):
        operands = [*map(rows_of, node.inputs)]
        rows[node.out] = (
            operands[0] if isinstance(node.op, View) else node.op(*operands, **node.attrs)
        )
    return numbers, broadcast(rows_of(new), (numbers.size, width))


def _totals(terms: Sequence[Value], numbers: Value, length: int) -> Value:
    """For each row of the terms, the sum of all the rows that have its number."""
    if numbers.size == 1:
        return terms[0] + 0  # a sum starts from +0
    last, start = last_occurrence(numbers, 0, length), 0
    totals = full((numbers.size, terms[0].shape[1]), 0, terms[0].dtype)
    for values in terms:
        totals = scatter_sum(totals, slice_axis(last, 0, start, values.shape[0]), values, 0)
        start += values.shape[0]
    return gather(totals, last, 0)


@dataclass(frozen=True)
class _NotMaps:
    """Holds the values that a selection of rows cannot be moved above."""

    sparse: Value
    old: Value | None

    def __contains__(self, value: object) -> bool:
        assert isinstance(value, Value)
        op = value.node.op
        is_map = op is broadcast or (isinstance(op, Elementwise) and not op.failure)
        is_leaf = value is self.old or unwrapped(value) is self.sparse
        return is_leaf or not is_map or not surely_equal(value.shape, self.sparse.shape)

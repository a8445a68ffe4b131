"""Turns a gather and a scatter over the same entries into a product in compressed rows (CSR).

    scatter_sum(zeros, rows, x[columns] * v)  ->  csr_product(x, ends, columns[order], v[order])

A scatter runs on one core, since any two updates may collide. Sorted by row, they cannot, and each
sum stays in a register. The sort is stable, so the bits are the scatter's. Constant rows are sorted
here. Others are sorted at run time, ahead of any loop, where enough products repay that: the
inspector-executor method.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.body import Body, at_every_depth
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.ops.arithmetic import chain, multiply
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.cumulative import running_sum
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.sorting import argsort_rows
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.sparse import as_number
from symgrad.ir.ops.sparse_products import csr_product
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Control, Elementwise, View
from symgrad.ir.shape_rules import replaced
from symgrad.ir.sizes import is_symbolic, surely_at_most, typical
from symgrad.passes.decompose import decompose
from symgrad.passes.hoisting import hoist_from_loops

_FEWEST_TERMS = 1024  # fewer gain more from fusing with their neighbours
_SORTING_WORK, _WORK_BESIDE_COLUMNS = 32, 3  # for each entry, in what one dense column saves
_WHILE_LOOP_TRIPS = 16
_DEEPEST_CONSTANT = 8  # operators between a constant and its use


def compress_scatters(results: Sequence[Value], may_sort: bool = True) -> list[Value]:
    """Runs after hoisting. Unless it `may_sort` at run time, it needs no further memory."""
    compressed = _Scope(may_sort).compressed(results)
    if compressed == [*results]:
        return compressed
    return [*at_every_depth(lambda values: hoist_from_loops(values, may_grow=False))(compressed)]


class _Product(NamedTuple):
    """A scatter of gathered terms. The lists of entries are vectors, but for unit axes."""

    dense: Value
    rows: Value
    columns: Value
    values: Value | None
    term: str


def _as_product(scatter: Node) -> _Product | None:
    (base, rows, terms), axis = scatter.inputs, scatter.attrs["axis"]
    if base.dtype not in (DType.float32, DType.float64) or typical(terms.size) < _FEWEST_TERMS:
        return None
    if (start := as_number(base)) != 0 or math.copysign(1, start) < 0:
        return None
    along = replaced((1,) * terms.ndim, axis, terms.shape[axis])

    def listed(value: Value) -> Value | None:
        value = value.node.inputs[0] if value.node.op is broadcast else value
        aligned = (1,) * (terms.ndim - value.ndim) + value.shape
        return value if surely_equal(aligned, along) else None

    op, operands = terms.node.op, terms.node.inputs
    splits: list[tuple[Value, ...]] = [operands] if op in (multiply, chain) else [(terms,)]
    for picked, *factors in splits + [operands[::-1]] * (op is multiply):
        if picked.node.op is not gather or picked.node.attrs["axis"] != axis:
            continue
        dense, columns = picked.node.inputs
        lists: list[Any] = [*map(listed, (rows, columns, *factors))]
        is_whole = surely_equal(replaced(dense.shape, axis), replaced(base.shape, axis))
        if is_whole and None not in lists:
            values = lists[2] if factors else None
            return _Product(
                dense, lists[0], lists[1], values, "chain" if op is chain else "multiply"
            )
    return None


class _Scope(NamedTuple):
    """A graph or a body, with the values outside that its unchanging parameters stand for."""

    may_sort: bool
    outer: _Scope | None = None
    arguments: Mapping[Value, Value] = {}
    trips: int | None = None
    """For a loop's body, how often it runs."""

    def compressed(self, results: Sequence[Value]) -> list[Value]:
        lowered: set[Value] = set()

        def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
            node = node.with_inputs(inputs)
            outputs: Sequence[Value] = node.outputs
            if isinstance(node.op, Control):
                outputs = self._entered(node)
            elif node.op is scatter_sum and (product := _as_product(node)):
                with inheriting(node.name, node.origin):
                    if (better := self._in_rows(product, node)) is not None:
                        outputs = decompose([better], lowered)
            lowered.update(outputs)
            return outputs

        return transform(results, visit)

    def _entered(self, node: Node) -> Sequence[Value]:
        def inside(body: Body) -> Body:
            if node.op is loop:
                first, length = node.attrs["carries"] + node.attrs["scanned"], node.attrs["length"]
                pairs = zip(body.parameters[first:], node.inputs[first:], strict=True)
                trips = _WHILE_LOOP_TRIPS if length is None else typical(length)
            else:
                pairs, trips = zip(body.parameters, node.inputs[1:], strict=True), None
            scope = _Scope(self.may_sort, self, dict(pairs), trips)
            results = (*scope.compressed(body.results),)
            return body if results == body.results else Body(body.parameters, results)

        bodies = tuple(map(inside, node.attrs["bodies"]))
        if bodies == node.attrs["bodies"]:
            return node.outputs
        return node.clone(attrs={**node.attrs, "bodies": bodies}).outputs

    def _constant(self, value: Value, depth: int = _DEEPEST_CONSTANT) -> Array | None:
        node, op = value.node, value.node.op
        if self.outer is not None and value in self.arguments:
            return self.outer._constant(self.arguments[value], depth)
        if not isinstance(op, Elementwise | View) or not depth or is_symbolic(node.attrs):
            return value.constant_value
        operands = []
        for operand in node.inputs:
            if (array := self._constant(operand, depth - 1)) is None:
                return None
            operands.append(array)
        try:
            return op.evaluate(node, operands)
        except (IndexError, ValueError):  # a failed check, which is for the call to raise
            return None

    def _uses(self, value: Value) -> int:
        """How many iterations of the loops around it see the same `value`."""
        while isinstance(value.node.op, View) and len(value.node.inputs) == 1:
            (value,) = value.node.inputs
        if self.outer is None or self.trips is None or value not in self.arguments:
            return 1
        return self.trips * self.outer._uses(self.arguments[value])

    def _in_rows(self, product: _Product, scatter: Node) -> Value | None:
        dense, rows, columns, values, term = product
        shape, axis, count = scatter.out.shape, scatter.attrs["axis"], rows.size
        height, others = shape[axis], shape[:axis] + shape[axis + 1 :]
        width = math.prod(others)
        if not all(surely_at_most(1, length) for length in (height, dense.shape[axis])):
            return None
        is_short = all(surely_at_most(n, 2**31 - 1) for n in (count, height, dense.shape[axis]))
        dtype = DType.int32 if is_short else DType.int64

        order: Array | Value
        if not is_symbolic(height) and (known := self._constant(rows)) is not None:
            known = known.ravel().astype(np.int64)
            if known.min() < 0 or known.max() >= height:
                return None
            order = np.argsort(known, kind="stable")
            ends = constant(np.bincount(known, minlength=height).cumsum(), dtype)
        else:
            saved = _WORK_BESIDE_COLUMNS + (1 if is_symbolic(width) else width)
            if not self.may_sort or self._uses(rows) * saved < _SORTING_WORK:
                return None
            rows = reshape_to(rows, (count,))
            order = argsort_rows(cast(rows, dtype))
            counts = scatter_sum(full((height,), 0, dtype), rows, full((count,), 1, dtype), 0)
            ends = running_sum(counts, 0)

        columns = self._sorted(columns, order, dtype)
        if values is not None:
            values = self._sorted(values, order, values.dtype)
            if values.constant_value is not None and np.isfinite(values.constant_value).all():
                term = "multiply"  # the two differ in the sign of a zero, which the sum drops
        first = [axis, *(other for other in range(dense.ndim) if other != axis)]
        matrix = reshape_to(transpose(dense, first), (dense.shape[axis], width))
        result = reshape_to(csr_product(matrix, ends, columns, values, term), (height, *others))
        return transpose(result, [*map(first.index, range(dense.ndim))])

    def _sorted(self, entries: Value, order: Array | Value, dtype: DType) -> Value:
        vector = cast(reshape_to(entries, (entries.size,)), dtype)
        if isinstance(order, Value):
            return gather(vector, order, 0)
        if (known := self._constant(entries)) is not None:
            return constant(known.ravel()[order], dtype)
        return vector if (np.diff(order) > 0).all() else gather(vector, constant(order), 0)

"""Taint tracking of NaNs and infinities, element by element, through each primitive.

An element's mark is 0 if it is clean, and else identifies a cause. Where marks meet, the greatest
wins.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node
from symgrad.ir.ops.arithmetic import chain, multiply
from symgrad.ir.ops.control import RecordedTape
from symgrad.ir.ops.logic import where
from symgrad.ir.primitives import Assembly, Contraction, Elementwise, Gather, Reduction, View

PASSING = 2**31
"""Marks up to this are for infinities that may be deliberate. A finite result clears them."""
LASTING = 2**62

_TESTS = ("isnan", "isinf", "isfinite")


class Marked(NamedTuple):
    array: Array
    marks: Array | None = None
    """Of the array's shape. `None` if all are 0."""

    @property
    def dense_marks(self) -> Array:
        return np.broadcast_to(np.int64(0), self.array.shape) if self.marks is None else self.marks

    @property
    def greatest(self) -> int:
        return 0 if self.marks is None else int(self.marks.max(initial=0))

    def without(self, dropped: Array) -> Marked:
        marks = np.where(dropped, 0, self.dense_marks)
        return Marked(self.array, marks if marks.any() else None)

    def row(self, position: int) -> Marked:
        if isinstance(self.array, RecordedTape):
            recorded: Marked = self.array.rows[position]
            return recorded
        marks = None if self.marks is None else self.marks[position, ...]
        return Marked(self.array[position, ...], marks)


def only_moves(node: Node) -> bool:
    return isinstance(node.op, View | Assembly | Gather)


def spread(node: Node, operands: Sequence[Marked], result: Array) -> Marked:
    """A primitive's result, with the marks that it takes from its operands."""
    if all(operand.marks is None for operand in operands) or node.origin.operator.lower() in _TESTS:
        return Marked(result)
    marks = np.broadcast_to(_reached(node, operands, result), result.shape)
    return Marked(result, marks).without((marks <= PASSING) & np.isfinite(result))


def _reached(node: Node, operands: Sequence[Marked], result: Array) -> Array:
    op, marks = node.op, [operand.dense_marks for operand in operands]
    if op is where:
        condition, x, y = (operand.array for operand in operands)
        return np.maximum(np.where(condition, *marks[1:]), np.where(x == y, 0, marks[0]))
    if op in (chain, multiply):  # a gradient is zero for a branch that `where` did not select
        lhs, rhs = ((operand.array == 0) & (operand.dense_marks == 0) for operand in operands)
        return np.where((lhs | rhs) & (result == 0), 0, np.maximum(*marks))
    if isinstance(op, Elementwise):
        return functools.reduce(np.maximum, marks)
    if isinstance(op, Gather):
        return np.asarray(np.maximum(op.invoke(node, [marks[0], operands[1].array])[0], marks[1]))
    if only_moves(node):
        return np.asarray(op.invoke(node, marks)[0])
    if isinstance(op, Reduction):
        return _greatest(marks[0], node.attrs["axes"])
    if isinstance(op, Contraction):
        pairs = np.maximum(_greatest(marks[0], (-1,)), _greatest(marks[1], (-2,)))
        return _greatest(pairs, node.attrs.get("axes", ()))
    return np.array(max(operand.greatest for operand in operands))


def _greatest(marks: Array, axes: Sequence[int]) -> Array:
    return np.asarray(marks.max(tuple(axes), keepdims=True, initial=0))

"""Solves the -1 of a reshape to open lengths while the graph is built, so that layers can follow.

    q.reshape(B, T, 4, -1)  ->  q.reshape(B, T, 4, 16)

Types say only that a derived length is unknown, and not that two of them are the same. So this
propagates symbolic shapes forwards from the tensors that were measured. The reshape still checks
its number of elements for each call.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Container, Sequence
from typing import Any

from symgrad.ir.constraints import Slot, TypeMismatch
from symgrad.ir.errors import GraphError
from symgrad.ir.formulas import Formula
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.open_shapes import output_shapes
from symgrad.ir.ops.deferred import Application
from symgrad.ir.sizes import ShapeEnv, Undecided, is_symbolic
from symgrad.ir.types import Dim, Ints, Shape, is_known
from symgrad.passes.inference import infer_shape

_UNSOLVED = (Undecided, TypeMismatch, GraphError)


def with_wildcard_solved(data: Value, shape: Sequence[Any]) -> Sequence[Any]:
    """`shape` holds numbers and formulas over values. It stays as it is unless -1 is a constant."""
    others = [code for code in shape if type(code) is not int or code != -1]
    are_lengths = all(isinstance(n, Formula) or (type(n) is int and n > 0) for n in others)
    if len(others) != len(shape) - 1 or not are_lengths:
        return shape
    measured = [leaf.source for n in others if isinstance(n, Formula) for leaf in n.axes]
    for boundary in set(measured), ():  # the first is quick, and usually enough
        with contextlib.suppress(*_UNSOLVED):
            if length := _SymbolicShapes([*measured, data], boundary).quotient(data, others):
                return [length if type(code) is int and code == -1 else code for code in shape]
    return shape


class _SymbolicShapes:
    """The shape of each value over named lengths. What no rule can derive gets a new name."""

    def __init__(self, values: Sequence[Value], boundary: Container[Value]) -> None:
        self._env = ShapeEnv(has_witness=False)
        self._ages: dict[int, int] = {}
        """The symbolic lengths, numbered as they appeared."""
        self._shapes: dict[Value, Ints | None] = {}
        for value in values:
            if value in boundary:
                self._record(value, infer_shape(value))
        for node in toposort(values, boundary):
            for value, shape in zip(node.outputs, self._derived(node), strict=False):
                self._record(value, shape)

    def quotient(self, data: Value, lengths: Sequence[Formula | int]) -> int | None:
        """The elements of `data` over the product of `lengths`, if that is a whole number."""
        rest = math.prod(
            n.evaluated(lambda leaf: self._shape(leaf.source)[leaf.axis])
            if isinstance(n, Formula)
            else n
            for n in lengths
        )
        whole = math.prod(self._shape(data))
        quotient = whole // rest if is_known(rest) and rest != 0 else None
        return quotient if type(quotient) is int and quotient * rest == whole else None

    def _shape(self, value: Value) -> Ints:
        if (shape := self._shapes[value]) is None:
            raise Undecided("a rank")
        return shape

    def _record(self, value: Value, shape: Shape | None) -> None:
        self._shapes.setdefault(value, None if shape is None else tuple(map(self._length, shape)))

    def _length(self, dim: Dim) -> int:
        if not is_known(dim):
            dim = self._env.length(f"={dim}" if dim else f"#{len(self._env.atoms)}", 2)
        if is_symbolic(dim):
            self._ages.setdefault(dim, len(self._ages))
        return dim

    def _derived(self, node: Node) -> Sequence[Shape | None]:
        built = [value.type.shape for value in node.outputs]
        if not node.inputs or all(shape is not None and None not in shape for shape in built):
            return built
        application = Application(node.op, node.roles, node.attrs)
        slots = [Slot(value.type, value.literal) for value in node.inputs]
        shapes = [self._shapes[value] for value in node.inputs]
        if node.op.static_inputs or None in shapes:
            return built
        if node.op.broadcasts:
            return [self._broadcast([*map(self._shape, node.inputs)])]
        if "bodies" not in node.attrs:
            with contextlib.suppress(*_UNSOLVED):
                return output_shapes(application, slots, shapes)
        # Rules do not compare names, but take those that must be equal to be so.
        named: dict[Dim, int] = {repr(length): length for length in self._ages}
        spelt: list[Shape | None] = [
            shape and tuple(repr(n) if is_symbolic(n) else n for n in shape) for shape in shapes
        ]
        with contextlib.suppress(*_UNSOLVED):
            found = output_shapes(application, slots, spelt)
            return [shape and tuple(named.get(dim, dim) for dim in shape) for shape in found]
        return built

    def _broadcast(self, shapes: Sequence[Ints]) -> Ints:
        """Open lengths that meet are taken to be equal, as `T` and that of `table[:T]` are."""
        rank = max(map(len, shapes))
        aligned = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        return tuple(min(dims, key=lambda n: (n == 1, self._ages.get(n, -1))) for dims in aligned)

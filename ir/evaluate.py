"""Runs a graph of primitives on their NumPy references."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.origin import Origin
from symgrad.ir.primitives import Control, Primitive, Routine, View


def failure_at(error: type[Exception], reason: str, origin: Origin) -> Exception:
    """The exception for a node that failed while it ran, on any target."""
    return error(f"{reason}\n  in {origin}")


class Evaluator:
    """A function from the arrays of `inputs` to those of `results`, which may be views of them.

    `externals` runs the operators that reach outside the process, and so have no reference.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        results: Sequence[Value],
        externals: Mapping[Op, Callable[[Node, list[Array]], Sequence[Array]]] = {},
    ) -> None:
        self._inputs, self._results, self._externals = inputs, results, externals
        self._nodes = toposort(results, boundary=set(inputs))
        self._last_reader = {value: node for node in self._nodes for value in node.inputs}
        for value in results:
            self._last_reader.pop(value, None)

    @property
    def allocated(self) -> list[Value]:
        """The values that take memory of their own."""
        computing = (node for node in self._nodes if not isinstance(node.op, View))
        return [*(value for node in computing for value in node.outputs), *self._results]

    def __call__(self, *operands: Array) -> list[Array]:
        arrays = dict(zip(self._inputs, operands, strict=True))
        for node in self._nodes:
            run = self._externals.get(node.op, evaluate_node)
            results = run(node, [arrays[value] for value in node.inputs])
            arrays.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if self._last_reader.get(value) is node:
                    arrays.pop(value, None)
        return [arrays[value] for value in self._results]


def evaluate_node(node: Node, operands: list[Array]) -> Sequence[Array]:
    op = node.op
    assert isinstance(op, Primitive)
    if isinstance(op, Control):
        return [np.asanyarray(result) for result in op.invoke(node, operands)]
    if isinstance(op, Routine) and len(node.outputs) > 1:
        return op.evaluate_all(node, operands)
    if op.failure is None:
        return [op.evaluate(node, operands)]
    try:
        return [op.evaluate(node, operands)]
    except op.failure.error:
        raise failure_at(op.failure.error, op.failure.describe(node), node.origin) from None

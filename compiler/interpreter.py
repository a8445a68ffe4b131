"""The `"numpy"` target: each primitive's reference, run in turn on the unoptimised graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import Origin
from symgrad.ir.primitives import Primitive, View
from symgrad.ir.step import Step
from symgrad.passes.decompose import decompose
from symgrad.runtime.buffers import checked_size


def failure_at(error: type[Exception], reason: str, origin: Origin) -> Exception:
    """The exception for a node that failed while it ran, on any target."""
    return error(f"{reason}\n  in {origin}")


class Interpreter:
    """Called like `Executable.call`."""

    def __init__(
        self, step: Step, names: Sequence[str], parameters: Sequence[Array], single_output: bool
    ) -> None:
        self._step = step.after(decompose)
        self._names, self._parameters, self._single_output = names, parameters, single_output
        self._nodes = [node for node in toposort(self._step.results) if node.op is not variable]
        self._last_reader = {value: node for node in self._nodes for value in node.inputs}
        for value in self._step.results:
            self._last_reader.pop(value, None)
        for node in self._nodes:
            if node.out not in self._last_reader or not isinstance(node.op, View):
                checked_size(node.out.shape, node.out.dtype)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step = self._step
        arguments = [*args, *map(kwargs.get, self._names[len(args) :])]
        if not len(args) + len(kwargs) == len(arguments) == len(step.arguments):
            return NotImplemented
        if not all(map(_fits, arguments, step.arguments)):
            return NotImplemented
        arrays = dict(zip(step.values, [*arguments, *self._parameters], strict=False))
        for node in self._nodes:
            arrays[node.out] = _evaluate(node, [arrays[value] for value in node.inputs])
            for value in node.inputs:
                if self._last_reader.get(value) is node:
                    arrays.pop(value, None)
        results = [np.array(arrays[value], order="C") for value in step.results]
        count = len(step.outputs)
        for index, array in zip(step.updated, results[count:], strict=True):
            self._parameters[index][...] = array
        return results[0] if self._single_output else results[:count]


def _fits(argument: Any, value: Value) -> bool:
    if type(argument) is not np.ndarray:
        return False
    return bool(argument.shape == value.shape and argument.dtype == value.dtype.numpy)


def _evaluate(node: Node, operands: list[Array]) -> Array:
    op = node.op
    assert isinstance(op, Primitive)
    if op.failure is None:
        return op.evaluate(node, operands)
    try:
        return op.evaluate(node, operands)
    except op.failure.error:
        raise failure_at(op.failure.error, op.failure.describe(node), node.origin) from None

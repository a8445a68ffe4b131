"""The `"numpy"` target: each primitive's reference, run in turn on the unoptimised graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, as_pairs, from_pairs
from symgrad.ir.evaluate import Evaluator
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.collectives import all_reduce_bucket
from symgrad.ir.primitives import FusedRoutine
from symgrad.ir.step import Step
from symgrad.passes.collectives import order_collectives
from symgrad.passes.decompose import decompose
from symgrad.passes.prune import prune_control_flow
from symgrad.passes.split_complex import has_complex, split_complex
from symgrad.runtime import mpi
from symgrad.runtime.buffers import checked_size, overwrite_all


def interpretable(step: Step) -> Step:
    """It takes and gives complex arrays `as_pairs`."""
    step = step.after(decompose).after(order_collectives)
    return (split_complex(step) if has_complex(step) else step).after(prune_control_flow)


class Interpreter:
    """Called like `Executable.call`."""

    def __init__(
        self, step: Step, names: Sequence[str], parameters: Sequence[Array], single_output: bool
    ) -> None:
        self._step, lowered = step, interpretable(step)
        self._names, self._parameters, self._single_output = names, parameters, single_output
        self._evaluate = evaluator([*lowered.arguments, *lowered.parameters], lowered.results)
        for value in self._evaluate.allocated:
            checked_size(value.shape, value.dtype)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step = self._step
        arguments: list[Any] = [*args, *map(kwargs.get, self._names[len(args) :])]
        if not len(args) + len(kwargs) == len(arguments) == len(step.arguments):
            return NotImplemented
        if not all(map(_fits, arguments, step.arguments)):
            return NotImplemented
        arrays = self._evaluate(*map(as_pairs, (*arguments, *self._parameters)))
        pairs = zip(arrays, step.results, strict=True)
        results = [np.array(from_pairs(array, y.dtype), order="C") for array, y in pairs]
        count = len(step.outputs)
        overwrite_all((self._parameters[index] for index in step.updated), results[count:])
        return results[0] if self._single_output else results[:count]


def evaluator(inputs: Sequence[Value], results: Sequence[Value]) -> Evaluator:
    return Evaluator(inputs, _unfused(results, set(inputs)), EXTERNALS)


def _unfused(results: Sequence[Value], boundary: Container[Value] = ()) -> list[Value]:
    """Expands the fused routines of a graph that was lowered for a back end."""

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(node.op, FusedRoutine):
            return decompose(node.with_inputs(inputs).outputs, set(inputs))
        if "bodies" not in node.attrs:
            return node.with_inputs(inputs).outputs
        bodies = tuple(body.after(_unfused) for body in node.attrs["bodies"])
        return node.clone(inputs, attrs={**node.attrs, "bodies": bodies}).outputs

    return transform(results, rebuild, boundary)


def _all_reduce(node: Node, operands: list[Array]) -> list[Array]:
    message = mpi.Message(node.out.size, node.out.dtype, **node.attrs)
    return [mpi.job().all_reduce(operands[0], message)]


EXTERNALS: Mapping[Op, Callable[[Node, list[Array]], Sequence[Array]]] = {
    all_reduce_bucket: _all_reduce
}


def _fits(argument: Any, value: Value) -> bool:
    if type(argument) is not np.ndarray:
        return False
    return bool(argument.shape == value.shape and argument.dtype == value.dtype.numpy)

"""`callback`: a Python function as a node. `custom_gradient` gives it a derivative.

Both operators have `bodies`, though none, so that 16-bit operands reach Python as they are.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.body import nested_nodes
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import composition, graph_error
from symgrad.ir.ops.callbacks import Callee, python_call
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.parts import complex_, parts
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.python_functions import PythonFunction
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import no_rule
from symgrad.passes.gradient import NoGradientError


def _tie(outputs: Sequence[Slot], models: Sequence[Slot]) -> None:
    for output, model in zip(outputs, models, strict=True):
        tie_shapes(model, output)
        tie_dtypes(model, output)


def _called(
    function: PythonFunction, operands: Sequence[Value], results: Sequence[TensorType]
) -> list[Value]:
    """No primitive takes complex numbers, so those cross as pairs."""

    def as_pairs(known: Any) -> TensorType:
        shape, dtype = known
        return TensorType((*shape, 2), dtype.real) if dtype.is_complex else known

    def joined(y: Value) -> Value:
        return complex_(
            *(reshape_to(slice_axis(y, y.ndim - 1, at, 1), y.shape[:-1]) for at in (0, 1))
        )

    known = [*(x.type for x in operands), *results]
    pairs = [at for at, (_, dtype) in enumerate(known) if dtype and dtype.is_complex]
    real = (stack(parts(x), axis=x.ndim) if x.dtype.is_complex else x for x in operands)
    found = python_call.outputs(
        *real, function=function, types=(*map(as_pairs, results),), pairs=pairs
    )
    return [joined(y) if len(operands) + y.index in pairs else y for y in found]


@composition(
    no_rule,
    lambda t: _tie(t.outputs, t.inputs[: t.attrs["count"]]),
    output_count=lambda attrs: attrs["count"],
    differentiable=False,
    gradient_advice=": give it one as `gradient` or `symbolic_gradient`, or use block_grad",
    takes_gradient=lambda attrs, index: index >= attrs["count"],
    typing_only=lambda attrs: range(attrs["count"]),
    takes_complex=True,
    public=False,
)
def callback(*operands: Value, function: Callee, count: int, bodies: Any = ()) -> Sequence[Value]:
    """Results in the types of the first `count` operands, from a function of the others."""
    return _called(function, operands[count:], [model.type for model in operands[:count]])


def _derivative_types(t: Typing) -> None:
    """Cotangents are like the results and give the like of the arguments, and tangents reverse."""
    seeds, count = t.attrs["seeds"], t.attrs["count"]
    primals = t.inputs[seeds:]
    _tie(t.outputs, primals[:count] if t.attrs["is_forward"] else primals[seeds:])


def _transposed(node: Node, given: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    function, seeds, count, is_forward = (
        node.attrs[name] for name in ("function", "seeds", "count", "is_forward")
    )
    if max(wrt) >= seeds:
        problem = (
            f"the callback {function.__name__!r} has no second derivative, as its `gradient` runs"
            " in Python: give it a `symbolic_gradient`"
        )
        raise NoGradientError(*graph_error(problem, node.origin).args)
    own = (given[y.index] if y.index in given else zeros_like(y) for y in node.outputs)
    found = callback_derivative.outputs(
        *own,
        *node.inputs[seeds:],
        function=function.transpose,
        seeds=count,
        count=seeds,
        is_forward=not is_forward,
    )
    return {index: found[index] for index in wrt}


@composition(
    no_rule,
    _derivative_types,
    output_count=lambda attrs: attrs["count"],
    pullback=_transposed,
    takes_complex=True,
    public=False,
)
def callback_derivative(
    *operands: Value,
    function: Callee,
    seeds: int,
    count: int,
    is_forward: bool = False,
    bodies: Any = (),
    results: Sequence[TensorType],
) -> Sequence[Value]:
    """A callback's `count` gradients, or its tangents if it `is_forward`, computed in Python.

    It takes so many `seeds`, in which it is linear, and then the callback's results and arguments.
    """
    return _called(function, operands, results)


def refuse_callbacks(values: Sequence[Value], action: str) -> None:
    """Raises if a graph calls Python, and so cannot be, say, "saved"."""
    for node in (inner for outer in toposort(values) for inner in nested_nodes(outer)):
        if isinstance(function := node.attrs.get("function"), PythonFunction):
            problem = f"the callback {function.__name__!r} cannot be {action}, as it calls Python"
            raise graph_error(problem, node.origin)

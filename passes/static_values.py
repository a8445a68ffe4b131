"""Static values: those whose elements determine a type, such as the shape of an ONNX Reshape.

Type inference constant-folds them as it goes. One that holds a symbolic length is a size array
(`size_arrays`) in a slot, and a `dim_array` node in a graph.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from symgrad.ir.body import GraphPass, placeholder
from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import dtype_attribute
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition, graph_error
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.sources import constant, dim_value, variable
from symgrad.ir.ops.views import concatenate, reshape_to
from symgrad.ir.origin import inheriting
from symgrad.ir.shape_rules import forwards
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.types import Ints
from symgrad.passes.size_arrays import array_of, evaluate, is_size_array, sizes_in


def _dim_array_shape(elements: Sequence[Any], lengths: Ints, dtype: DType) -> Ints:
    if not is_symbolic(elements):  # as in a damaged file
        raise TypeMismatch("no element is a symbolic length")
    return lengths


@composition(forwards(_dim_array_shape), dtype_attribute, public=False)
def dim_array(elements: Annotated[tuple[Any, ...], tuple], lengths: Ints, dtype: DType) -> Value:
    """An array of the shape `lengths`, some of whose elements are symbolic lengths."""
    scalars = (
        cast(dim_value(x), dtype) if is_symbolic(x) else constant(x, dtype) for x in elements
    )
    return reshape_to(concatenate(*(reshape_to(x, (1,)) for x in scalars), axis=0), lengths)


def static_values(nodes: Sequence[Node], only: Node | None = None) -> set[Value]:
    """The backward slice of the static inputs of `nodes`, or of the node `only`.

    `nodes` are in topological order.
    """
    found: set[Value] = set()
    for node in reversed(nodes):
        if found and not found.isdisjoint(node.outputs):
            found.update(node.inputs[index] for index in read_inputs(node))
        if node.op.static_inputs and only in (None, node):
            found.update(node.inputs[index] for index in node.op.static_inputs(node.attrs))
    return found


def read_inputs(node: Node) -> list[int]:
    unread = node.op.typing_only(node.attrs)
    return [index for index in range(len(node.inputs)) if index not in unread]


def with_constants(
    node: Node, inputs: Sequence[Value], known: Sequence[Array | None]
) -> list[Value]:
    """A node's inputs, with a constant for each static one whose elements are known."""
    operands = list(inputs)
    for index in node.op.static_inputs(node.attrs) if node.op.static_inputs else ():
        if (array := known[index]) is not None and elements_of(operands[index]) is None:
            with inheriting(inputs[index].node.name, inputs[index].node.origin):
                operands[index] = static_constant(array, inputs[index].dtype)
    return operands


def exact_constant(array: Array) -> Value:
    return constant(array, as_dtype(array.dtype))


def static_constant(array: Array, dtype: DType | None) -> Value:
    """A source that holds an array, or a size array whose elements have `dtype`."""
    if is_size_array(array):
        return dim_array(sizes_in(array), array.shape, dtype)
    return exact_constant(array)


def elements_of(value: Value) -> Array | None:
    """The array in a `static_constant`, which may have been decomposed."""
    if value.node.op is dim_array:
        return array_of(value.node.attrs["elements"], value.shape, value.dtype)
    if value.node.op is reshape_to and (joined := value.node.inputs[0].node).op is concatenate:
        scalars = [x.node.inputs[0] if x.node.op is reshape_to else x for x in joined.inputs]
        sources = {(x.node.inputs[0] if x.node.op is cast else x).node.op for x in scalars}
        if sources - {constant} == {dim_value}:
            return evaluate([value])[0]
    return value.constant_value


def constant_fold(node: Node, typing: Typing, lower: GraphPass) -> None:
    """Sets `constant_value` on a node's output slots, once its types and inputs are all known.

    The node is evaluated with NumPy, after `lower` has decomposed it into primitives.
    """
    if (
        node.op is variable
        or typing.out.constant_value is not None
        or any(typing.inputs[index].constant_value is None for index in read_inputs(node))
        or not all(slot.type.is_complete for slot in (*typing.inputs, *typing.outputs))
    ):
        return
    held = None if node.inputs else elements_of(node.out)
    arrays = _evaluate(node, typing, lower) if held is None else [held]
    for slot, array in zip(typing.outputs, arrays, strict=True):
        slot.constant_value, slot.changed = np.asarray(array), True


def _evaluate(node: Node, typing: Typing, lower: GraphPass) -> Sequence[Array]:
    static = node.op.static_inputs(node.attrs) if node.op.static_inputs else ()
    operands, given = list(node.inputs), {}
    with inheriting(node.name, node.origin):
        for index, slot in enumerate(typing.inputs):
            if operands[index].literal is not None:
                continue
            if (array := slot.constant_value) is None:
                operands[index] = placeholder(slot.type)
            elif index in static or not is_size_array(array):
                operands[index] = static_constant(array, slot.dtype)
            else:
                operands[index] = placeholder(slot.type)
                given[operands[index]] = array
    results = lower(node.clone(operands, [slot.type for slot in typing.outputs]).outputs)
    try:
        return evaluate(results, given)
    except (IndexError, ValueError) as problem:
        reason = str(problem).partition("\n")[0]
        raise graph_error(f"a shape cannot be worked out: {reason}", node.origin) from None

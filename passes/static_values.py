"""Static values: those whose elements determine a type, such as the shape of an ONNX Reshape.

Type inference constant-folds them as it goes.
"""

from collections.abc import Sequence

import numpy as np

from symgrad.ir.body import GraphPass, placeholder
from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.evaluate import Evaluator
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import graph_error
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.origin import inheriting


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
        if (array := known[index]) is not None and operands[index].constant_value is None:
            with inheriting(inputs[index].node.name, inputs[index].node.origin):
                operands[index] = exact_constant(array)
    return operands


def exact_constant(array: Array) -> Value:
    return constant(array, as_dtype(array.dtype))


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
    arrays = [node.attrs["array"]] if node.op is constant else _evaluate(node, typing, lower)
    for slot, array in zip(typing.outputs, arrays, strict=True):
        slot.constant_value, slot.changed = np.asarray(array), True


def _evaluate(node: Node, typing: Typing, lower: GraphPass) -> Sequence[Array]:
    with inheriting(node.name, node.origin):
        operands = [
            value
            if value.literal is not None
            else placeholder(slot.type)
            if slot.constant_value is None
            else exact_constant(slot.constant_value)
            for value, slot in zip(node.inputs, typing.inputs, strict=True)
        ]
    results = lower(node.clone(operands, [slot.type for slot in typing.outputs]).outputs)
    try:
        with np.errstate(all="ignore"):
            return Evaluator([], results)()
    except (IndexError, ValueError) as problem:
        reason = str(problem).partition("\n")[0]
        raise graph_error(f"a shape cannot be worked out: {reason}", node.origin) from None

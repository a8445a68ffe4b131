"""Lowers a typed graph to primitives, with every dtype conversion spelt out."""

from collections.abc import Container, Sequence

from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.sources import constant
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Primitive
from symgrad.ir.types import TensorType
from symgrad.passes.gradient import expand
from symgrad.passes.inference import Inference


def decompose(outputs: Sequence[Value], boundary: Container[Value] = ()) -> list[Value]:
    """Values in `boundary` are lowered already. Recursion goes only as deep as operators nest."""
    results = transform(outputs, _lower, boundary)
    return [_converted(value, value.dtype) for value in results]


def _lower(node: Node, inputs: list[Value]) -> Sequence[Value]:
    if isinstance(node.op, Primitive) and not inputs:
        return node.outputs
    with inheriting(node.name, node.origin):
        operands = _converted_operands(node, inputs)
        node = node.with_inputs(operands)
        if isinstance(node.op, Primitive):
            return node.outputs
        known = set(operands)
        expansion = _with_types(expand(node), node, known)
        return decompose(expansion, known)


def _converted_operands(node: Node, inputs: list[Value]) -> list[Value]:
    slots = [Slot(value.type, value.literal) for value in inputs]
    node.op.dtype(Typing(slots, node.roles, [Slot(y.type) for y in node.outputs], node.attrs))
    return [_converted(x, slot.wanted or x.dtype) for x, slot in zip(inputs, slots, strict=True)]


def _converted(value: Value, dtype: DType) -> Value:
    if value.literal is not None:
        with inheriting(value.node.name, value.node.origin):
            return constant(value.literal, dtype)
    return value if value.dtype is dtype else cast(value, dtype)


def _with_types(expansion: Sequence[Value], node: Node, known: set[Value]) -> Sequence[Value]:
    """Most expansions are typed as they are built. One that makes floats of integers is not."""
    if all(y.type.is_complete for each in toposort(expansion, known) for y in each.outputs):
        return expansion
    inference = Inference(expansion, boundary=known)
    expected = [TensorType(dtype=value.dtype) for value in node.outputs]
    inference.assume(zip(expansion, expected, strict=True))
    inference.settle_dtypes()
    return inference.typed_outputs()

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
from symgrad.passes.halves import must_widen, widened
from symgrad.passes.inference import Inference


def decompose(outputs: Sequence[Value], boundary: Container[Value] = ()) -> list[Value]:
    """Values in `boundary` are lowered already. Recursion goes only as deep as operators nest."""
    results = transform(outputs, _lower, boundary)
    return [_converted(value, value.dtype) for value in results]


def _lower(node: Node, inputs: list[Value]) -> Sequence[Value]:
    widens = must_widen(node)
    if isinstance(node.op, Primitive) and not inputs and not widens:
        return node.outputs
    with inheriting(node.name, node.origin):
        dtypes = _wanted_dtypes(node, inputs)
        if not widens:
            return _expanded(node.with_inputs(list(map(_converted, inputs, dtypes))))
        results = _expanded(widened(node, list(map(_widened_operand, inputs, dtypes))))
        return [_converted(wide, y.dtype) for wide, y in zip(results, node.outputs, strict=True)]


def _expanded(node: Node) -> Sequence[Value]:
    if isinstance(node.op, Primitive):
        return node.outputs
    known = set(node.inputs)
    return decompose(_with_types(expand(node), node, known), known)


def _wanted_dtypes(node: Node, inputs: list[Value]) -> list[DType]:
    slots = [Slot(value.type, value.literal) for value in inputs]
    node.op.dtype(Typing(slots, node.roles, [Slot(y.type) for y in node.outputs], node.attrs))
    return [slot.wanted or x.dtype for x, slot in zip(inputs, slots, strict=True)]


def _widened_operand(value: Value, dtype: DType) -> Value:
    """A plain number is rounded to `dtype` first, so that it can equal a stored one."""
    return _converted(value if value.literal is None else _converted(value, dtype), dtype.widened)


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

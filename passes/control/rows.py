"""The types of a body that sees one row of some operands, and gives one row of some outputs.

The operands are the carried values, the `stacks` of rows, and the rest. The outputs are the carried
values, and then stacks.
"""

from collections.abc import Sequence

from symgrad.ir.body import Body
from symgrad.ir.constraints import Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.graph import Value
from symgrad.ir.types import Dim, TensorType
from symgrad.passes.control.bodies import relate


def _row(stack: TensorType) -> TensorType:
    if stack.shape == ():
        raise TypeMismatch("a scalar has no rows")
    return TensorType(stack.shape and stack.shape[1:], stack.dtype)


def row_types(operands: Sequence[Value], carries: int, stacks: int) -> list[TensorType]:
    """The types of the body's parameters."""
    rows = range(carries, carries + stacks)
    return [_row(x.type) if index in rows else x.type for index, x in enumerate(operands)]


def relate_rows(t: Typing, body: Body, carries: int, stacks: int, length: Dim = None) -> None:
    stacked = [*t.inputs[carries : carries + stacks], *t.outputs[carries:]]
    rows = [Slot(_row(stack.type), stack.literal) for stack in stacked]
    for stack, row in zip(stacked, rows, strict=True):
        row.may_be_complex = stack.may_be_complex
    parameters = [*t.inputs[:carries], *rows[:stacks], *t.inputs[carries + stacks :]]
    relate((body, [*parameters, *t.outputs[:carries], *rows[stacks:]]))
    for stack in stacked:
        length = same_dim(length, stack.shape[0] if stack.shape else None)
    for stack, row in zip(stacked, rows, strict=True):
        stack.unify_shape(None if row.shape is None else (length, *row.shape))
        stack.unify_dtype(row.dtype)
        stack.wanted, stack.fallback = row.wanted, row.fallback or stack.fallback

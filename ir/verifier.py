"""Checks that a pass left a well-formed graph behind."""

from collections.abc import Sequence

from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import variable
from symgrad.ir.primitives import Primitive


def verify(outputs: Sequence[Value], lowered: bool = False) -> None:
    """Every type must be complete and obey its operator's rules.

    A `lowered` graph also holds only primitives, and converts dtypes only by `cast`.
    """
    for node in toposort(outputs):
        try:
            _verify_node(node, lowered)
        except TypeMismatch as mismatch:
            raise CompilerError(
                f"malformed {node.op.name}: {mismatch}\n  in {node.origin}"
            ) from None


def _verify_node(node: Node, lowered: bool) -> None:
    if len(node.roles) != len(node.inputs):
        raise TypeMismatch(f"it has {len(node.roles)} roles for {len(node.inputs)} inputs")
    if len(node.outputs) != (count := node.op.output_count(node.attrs)):
        raise TypeMismatch(f"it has {len(node.outputs)} outputs, not {count}")
    for value in node.outputs:
        if not value.type.is_complete:
            raise TypeMismatch(f"the type {value.type} is incomplete")
    if node.op is variable:
        return  # an override may have replaced what it declares
    operands = [Slot(value.type, value.literal) for value in node.inputs]
    typing = Typing(operands, node.roles, [Slot(value.type) for value in node.outputs], node.attrs)
    node.op.shape(typing)
    node.op.infer_dtypes(typing)
    if lowered and not isinstance(node.op, Primitive):
        raise TypeMismatch("it is not a primitive")
    if lowered and any(s.literal is not None or s.wanted not in (None, s.dtype) for s in operands):
        raise TypeMismatch("an operand is converted implicitly")

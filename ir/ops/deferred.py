"""The gradient of an operator, held as one node until its operands' types are known."""

from typing import Any, NamedTuple

from symgrad.ir.attributes import attribute_text
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import Op, composition
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.types import Ints, TensorType


class Application(NamedTuple):
    """An operator with its input roles and attributes: a node without its inputs."""

    op: Op
    roles: tuple[str, ...]
    attrs: Attrs

    def __repr__(self) -> str:
        return f"{self.op.name}{attribute_text(self.attrs) if self.attrs else ''}"


def _operands(t: Typing) -> list[Slot]:
    return list(t.inputs[len(t.attrs["seeded"]) :])


def _gradient_shapes(t: Typing) -> None:
    operands = _operands(t)
    for index, output in zip(t.attrs["wrt"], t.outputs, strict=True):
        tie_shapes(operands[index], output)


def _gradient_dtypes(t: Typing) -> None:
    """A gradient has the dtype that its operand is converted to, but a float's stays a float."""
    op, roles, attrs = t.attrs["of"]
    operands = _operands(t)
    trial = [Slot(slot.type, slot.literal) for slot in operands]
    for slot, tried in zip(operands, trial, strict=True):
        tried.constant_value = slot.constant_value
    results = [Slot(TensorType()) for _ in range(op.output_count(attrs))]
    op.dtype(Typing(trial, roles, results, attrs))
    for index, g in zip(t.attrs["seeded"], t.inputs, strict=False):
        if results[index].dtype is None and results[index].fallback:
            results[index].dtype = g.dtype  # a float whose width its consumers decided
            op.dtype(Typing(trial, roles, results, attrs))
    if all(slot.dtype for slot in (*operands, *results)):
        for slot, tried in zip(operands, trial, strict=True):
            slot.wanted = tried.wanted
        for index, output in zip(t.attrs["wrt"], t.outputs, strict=True):
            own, wanted = trial[index].dtype, trial[index].wanted
            is_mask = own is not None and own.is_float and not (wanted and wanted.is_float)
            output.unify_dtype(own if is_mask else wanted or own)


def _static_inputs(attrs: Attrs) -> list[int]:
    op, _, own = attrs["of"]
    return (
        [len(attrs["seeded"]) + index for index in op.static_inputs(own)]
        if op.static_inputs
        else []
    )


@composition(
    _gradient_shapes,
    _gradient_dtypes,
    output_count=lambda attrs: len(attrs["wrt"]),
    static_inputs=_static_inputs,
    takes_gradient=lambda attrs, index: index not in _static_inputs(attrs),
    public=False,
)
def vjp(*operands: Value, of: Any, wrt: Ints, seeded: Ints = (0,)) -> list[Value]:
    """A deferred vector-Jacobian product: the gradients of `of` for its inputs `wrt`.

    The operands are the cotangents of its outputs `seeded`, and then its inputs.
    """
    raise CompilerError("only the gradient pass can expand a vjp")

"""A derivative of an operator, held as one node until its operands' types are known."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from symgrad.ir.attributes import attribute_text
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import Composition, Op
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.types import Ints, TensorType

_Operand = TypeVar("_Operand")


class Application(NamedTuple):
    """An operator with its input roles and attributes: a node without its inputs."""

    op: Op
    roles: tuple[str, ...]
    attrs: Attrs

    def __repr__(self) -> str:
        return f"{self.op.name}{attribute_text(self.attrs) if self.attrs else ''}"


class Derivative(Composition):
    """The derivative of the outputs `seeded` of an application `of`, by its inputs `wrt`.

    The last operands are that application's inputs. It is linear in the first ones, its *seeds*.
    """


def primals(operands: Sequence[_Operand], attrs: Attrs) -> Sequence[_Operand]:
    """Those of a derivative's operands that are the inputs of `of`."""
    return operands[len(operands) - len(attrs["of"].roles) :]


def seed_count(op: Op, attrs: Attrs) -> int:
    return len(attrs["seeded" if op is vjp else "wrt"])


def _trial(operands: Sequence[Slot]) -> list[Slot]:
    """Copies, on which a rule can run without changing the originals."""
    copies = [Slot(slot.type, slot.literal) for slot in operands]
    for slot, copied in zip(operands, copies, strict=True):
        copied.constant_value = slot.constant_value
    return copies


def _gradient_shapes(t: Typing) -> None:
    operands = primals(t.inputs, t.attrs)
    for index, output in zip(t.attrs["wrt"], t.outputs, strict=True):
        tie_shapes(operands[index], output)


def _gradient_dtypes(t: Typing) -> None:
    """A gradient has the dtype that its operand is converted to, but real or float if that is."""
    op, roles, attrs = t.attrs["of"]
    operands = primals(t.inputs, t.attrs)
    trial = _trial(operands)
    results = [Slot(TensorType()) for _ in range(op.output_count(attrs))]
    op.dtype(Typing(trial, roles, results, attrs))
    for index, g in zip(t.attrs["seeded"], t.inputs, strict=False):
        if results[index].dtype is None and results[index].fallback:
            results[index].unify_dtype(g.dtype)  # a float whose width its consumers decided
            op.dtype(Typing(trial, roles, results, attrs))
    if all(slot.dtype for slot in (*operands, *results)):
        for slot, tried in zip(operands, trial, strict=True):
            slot.wanted = tried.wanted
        for index, output in zip(t.attrs["wrt"], t.outputs, strict=True):
            own, wanted = trial[index].dtype, trial[index].wanted
            is_mask = own is not None and own.is_float and not (wanted and wanted.is_float)
            dtype = own if is_mask else wanted or own
            output.unify_dtype(dtype if own and own.is_complex else dtype and dtype.real)


def _static_inputs(attrs: Attrs, first: int) -> list[int]:
    op, _, own = attrs["of"]
    return [first + index for index in op.static_inputs(own)] if op.static_inputs else []


def _static_in_vjp(attrs: Attrs) -> list[int]:
    return _static_inputs(attrs, len(attrs["seeded"]))


@Derivative(
    _gradient_shapes,
    _gradient_dtypes,
    output_count=lambda attrs: len(attrs["wrt"]),
    static_inputs=_static_in_vjp,
    takes_gradient=lambda attrs, index: index not in _static_in_vjp(attrs),
    takes_complex=True,
    public=False,
).define
def vjp(*operands: Value, of: Any, wrt: Ints, seeded: Ints = (0,)) -> list[Value]:
    """A deferred vector-Jacobian product: the gradients of `of` for its inputs `wrt`.

    The operands are the cotangents of its outputs `seeded`, and then its inputs.
    """
    raise CompilerError("only passes/expansion.py can expand a vjp")


def _results_in_jvp(attrs: Attrs) -> range:
    return range(len(attrs["wrt"]), len(attrs["wrt"]) + len(attrs["seeded"]))


def _static_in_jvp(attrs: Attrs) -> list[int]:
    return _static_inputs(attrs, _results_in_jvp(attrs).stop)


def _tangent_shapes(t: Typing) -> None:
    operands = primals(t.inputs, t.attrs)
    for index, tangent in zip(t.attrs["wrt"], t.inputs, strict=False):
        tie_shapes(operands[index], tangent)
    for index, output in zip(_results_in_jvp(t.attrs), t.outputs, strict=True):
        tie_shapes(t.inputs[index], output)


def _tangent_dtypes(t: Typing) -> None:
    """A tangent has its value's dtype, and is converted as that value is."""
    op, roles, attrs = t.attrs["of"]
    operands, results = primals(t.inputs, t.attrs), [t.inputs[i] for i in _results_in_jvp(t.attrs)]
    for result, output in zip(results, t.outputs, strict=True):
        tie_dtypes(result, output)
    if all(slot.dtype for slot in (*operands, *results)):
        known = dict(zip(t.attrs["seeded"], results, strict=True))
        outputs = [known.get(index, Slot(TensorType())) for index in range(op.output_count(attrs))]
        op.dtype(Typing(trial := _trial(operands), roles, _trial(outputs), attrs))
        for slot, tried in zip(operands, trial, strict=True):
            slot.wanted = tried.wanted
        for index, tangent in zip(t.attrs["wrt"], t.inputs, strict=False):
            tangent.wanted = trial[index].wanted


@Derivative(
    _tangent_shapes,
    _tangent_dtypes,
    output_count=lambda attrs: len(attrs["seeded"]),
    static_inputs=_static_in_jvp,
    typing_only=_results_in_jvp,
    takes_gradient=lambda attrs, i: i not in (*_static_in_jvp(attrs), *_results_in_jvp(attrs)),
    takes_complex=True,
    public=False,
).define
def jvp(*operands: Value, of: Any, wrt: Ints, seeded: Ints = (0,)) -> list[Value]:
    """A deferred Jacobian-vector product: the tangents of the outputs `seeded` of `of`.

    The operands are the tangents of its inputs `wrt`, those outputs themselves, and its inputs.
    """
    raise CompilerError("only passes/expansion.py can expand a jvp")

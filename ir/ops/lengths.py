"""Lengths as values: formulas over `x.shape` as operands, and in other operators' attributes.

The tensors that a formula measures are inputs of its node, of which only the types are read. So
loops capture them, gradients pass them by and files hold them, with no rule of their own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.dtype_rules import check_fits
from symgrad.ir.dtypes import DType
from symgrad.ir.formulas import (
    ARITHMETIC,
    Axis,
    Formula,
    checked_formula,
    combined,
    holds,
    parts_of,
    with_parts,
)
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import Composition, Op, composition, graph_error
from symgrad.ir.open_shapes import Paths, common_shape, output_shapes
from symgrad.ir.ops.deferred import Application
from symgrad.ir.ops.reshaping import broadcast_to, reshape
from symgrad.ir.ops.sources import constant, dim_value, weakly_typed
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.origin import Origin, identify, inheriting
from symgrad.ir.sizes import Undecided, is_symbolic
from symgrad.ir.types import Dim, Shape, TensorType, is_known

_WITHOUT_CODES: dict[Op, Op] = {reshape: reshape_to, broadcast_to: broadcast}
"""To these a 0 means "as in the input", but a length that is 0 must mean 0."""


def _dim(inputs: Sequence[Slot | Value], leaf: Axis) -> Dim:
    if leaf.source >= len(inputs):
        raise TypeMismatch(f"a formula measures input {leaf.source}, which is missing")
    shape = inputs[leaf.source].type.shape
    if shape is not None and leaf.axis >= len(shape):
        raise TypeMismatch(f"a tensor of shape {shape} has no axis {leaf.axis} to measure")
    return None if shape is None else shape[leaf.axis]


def _number_shape(t: Typing) -> None:
    formula = t.attrs["formula"]
    dims: dict[Axis, Any] = {leaf: _dim(t.inputs, leaf) for leaf in formula.axes}
    is_whole = all(map(is_known, dims.values())) and not formula.is_float
    if is_whole and not is_symbolic(number := formula.evaluated(dims.__getitem__)):
        check_fits(number, DType.int64)
    t.out.unify_shape(())


def _number_dtype(t: Typing) -> None:
    t.out.unify_dtype(DType.float64 if t.attrs["formula"].is_float else DType.int64)


def _scalar(number: Any, dtype: DType) -> Value:
    if isinstance(number, Value):
        return number
    return dim_value(number) if is_symbolic(number) else constant(number, dtype)


def _computed(sign: str, left: Any, right: Any) -> Any:
    """Floats follow IEEE 754, so that an empty axis gives an infinity and not an error."""
    if is_known(left) and is_known(right) and sign != "/":
        return combined(sign, left, right)
    if any(isinstance(x, Value) or is_symbolic(x) for x in (left, right)):
        wide = (
            x if isinstance(x, Value) else constant(1, DType.float64) * x for x in (left, right)
        )
        return ARITHMETIC[sign](*wide)
    with np.errstate(all="ignore"):
        return float(ARITHMETIC[sign](np.float64(left), np.float64(right)))


@composition(
    _number_shape,
    _number_dtype,
    gradient=[None],
    typing_only=lambda attrs: [leaf.source for leaf in attrs["formula"].axes],
    public=False,
)
def length_value(*measured: Value, formula: Annotated[Formula, checked_formula]) -> Value:
    """A formula over the lengths of `measured`, as an int64 or a float64 scalar."""
    number = formula.fold(lambda leaf: measured[leaf.source].shape[leaf.axis], _computed)
    return _scalar(number, DType.float64 if formula.is_float else DType.int64)


def as_operand(formula: Formula) -> Value:
    """A formula over values, typed as Python's numbers are."""
    measured = [*dict.fromkeys(leaf.source for leaf in formula.axes)]
    return weakly_typed(length_value(measured, formula=formula.over(measured.index)))


def formula_of(operand: Value) -> Formula | None:
    """The inverse of `as_operand`."""
    if (
        operand.node.op is not weakly_typed
        or (node := operand.node.inputs[0].node).op is not length_value
    ):
        return None
    formula: Formula = node.attrs["formula"]
    return formula.over(node.inputs.__getitem__)


def _filled(of: Application, number: Callable[[Formula], Any]) -> Application:
    """The application with a number in place of each formula, checked as a user's would be."""
    op, roles, attrs = of
    filled = dict(attrs)
    for name, attribute in attrs.items():
        if holds(attribute, Formula):
            convert = op.signature.parameters[name].convert
            assert convert is not None
            try:
                filled[name] = convert(with_parts(attribute, Formula, number))
            except (TypeError, ValueError, OverflowError) as problem:
                raise TypeMismatch(f"bad {name}: {problem}") from None
    if op in _WITHOUT_CODES and _has_empty_axis(attrs["shape"], filled["shape"]):
        op = _WITHOUT_CODES[op]
    return Application(op, roles, filled)


def _has_empty_axis(written: Any, shape: Sequence[int]) -> bool:
    """Whether a shape that was written without codes has come out with a 0."""
    entries = written if isinstance(written, tuple) else (written,)
    has_codes = any(not isinstance(entry, Formula) and entry < 1 for entry in entries)
    return not has_codes and any(type(n) is int and n == 0 for n in shape) and min(shape) == 0


def _at(of: Application, length: Callable[[Axis], Any]) -> Application:
    return _filled(of, lambda formula: formula.evaluated(length))


def _stand_in(of: Application, whole: int = 1) -> Application:
    """Serves for the facts that no length changes: dtypes, ranks, and what is state."""
    return _filled(of, lambda formula: 0.5 if formula.is_float else whole)


def _dims(t: Typing) -> dict[Axis, Dim]:
    formulas = parts_of(t.attrs["of"].attrs, Formula)
    return {leaf: _dim(t.inputs, leaf) for formula in formulas for leaf in formula.axes}


def _own_typing(t: Typing, of: Application) -> Typing:
    return Typing(t.inputs[: len(of.roles)], of.roles, t.outputs, of.attrs)


def _shapes(t: Typing) -> None:
    dims = _dims(t)
    if all(map(is_known, dims.values())):
        of = _at(t.attrs["of"], dims.__getitem__)
        of.op.shape(_own_typing(t, of))
    else:
        for slot, shape in zip((*t.outputs, *t.inputs), _open_shapes(t, dims), strict=False):
            slot.unify_shape(shape)


def _open_shapes(t: Typing, dims: dict[Axis, Dim]) -> list[Shape | None]:
    """What the outputs' shapes have in common, whatever the lengths turn out to be."""
    of, paths = t.attrs["of"], Paths()
    operands = t.inputs[: len(of.roles)]
    lengths = {
        leaf: dim
        if type(dim) is int
        else paths.any_length(dim if isinstance(dim, str) else f"input{leaf.source}.{leaf.axis}")
        for leaf, dim in dims.items()
    }
    spelling: dict[Any, Dim] = {length: dims[leaf] for leaf, length in lengths.items()}

    def found(is_kept: Callable[[Dim], bool]) -> list[Shape | None]:
        shapes = [_each_dim(x.shape, lambda n: n if is_kept(n) else None) for x in operands]
        each = paths.results(lambda: output_shapes(_at(of, lengths.__getitem__), operands, shapes))
        return [
            _each_dim(common_shape(same), lambda n: spelling.get(n) if is_symbolic(n) else n)
            for same in zip(*each, strict=True)
        ]

    with contextlib.suppress(Undecided):
        with contextlib.suppress(TypeMismatch):
            return found(lambda dim: not is_symbolic(dim))
        return found(lambda dim: False)  # a formula may have to equal one of the operands' numbers
    with contextlib.suppress(TypeMismatch):  # the rule needs a number, so only ranks are known
        ranks = [_each_dim(x.shape, lambda n: None) for x in operands]
        return [_each_dim(y, lambda n: None) for y in output_shapes(_stand_in(of), operands, ranks)]
    return []


def _each_dim(shape: Shape | None, change: Callable[[Dim], Dim]) -> Shape | None:
    return shape and tuple(map(change, shape))


def _dtypes(t: Typing) -> None:
    dims = _dims(t)
    if all(map(is_known, dims.values())):
        of = _at(t.attrs["of"], dims.__getitem__)
        of.op.infer_dtypes(_own_typing(t, of))
    else:
        with contextlib.suppress(TypeMismatch):  # it may be the stand-in that is wrong
            of = _stand_in(t.attrs["of"])
            of.op.dtype(_own_typing(t, of))


def _checked(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    of = attrs["of"]
    if not isinstance(of, Application) or not of.op.signature.attributes:
        raise TypeMismatch("needs an operator with attributes")
    if len(of.roles) > len(inputs) or of.attrs.keys() & {"of", "bodies"} or not _may_wrap(of.op):
        raise TypeMismatch(f"{of.op.name} cannot take a length that is not known yet")
    first, second = _stand_in(of), _stand_in(of, whole=2)
    if of.op.output_count(first.attrs) != of.op.output_count(second.attrs):
        raise TypeMismatch("its number of outputs cannot depend on a length that is not known yet")
    of.op.complete(inputs[: len(of.roles)], first.attrs)
    return attrs


def _may_wrap(op: Op) -> bool:
    return op.name not in ("variable", "constant") and op.static_inputs is None


def _output_count(attrs: Attrs) -> int:
    op, _, own = _stand_in(attrs["of"])
    return op.output_count(own)


def _state(attrs: Attrs) -> list[tuple[int, int]]:
    op, roles, own = _stand_in(attrs["of"])
    return [(roles.index(at) if isinstance(at, str) else at, index) for at, index in op.state(own)]


def _takes_gradient(attrs: Attrs, index: int) -> bool:
    op, roles, own = attrs["of"]
    if index >= len(roles):
        return False
    return bool(
        op.takes_gradient(own, index) if op.gradients is None else roles[index] in op.gradients
    )


def _measured_only(attrs: Attrs) -> list[int]:
    _, roles, own = attrs["of"]
    leaves = (leaf for formula in parts_of(own, Formula) for leaf in formula.axes)
    return [leaf.source for leaf in leaves if leaf.source >= len(roles)]


class _Wrapper(Composition):
    def error_for(
        self,
        mismatch: TypeMismatch,
        origin: Origin,
        roles: Sequence[str],
        inputs: Sequence[Value | Slot],
    ) -> Any:
        """Speaks of the operator that the user called."""
        types = ((f"input{at}", operand.type) for at, operand in enumerate(inputs))
        return graph_error(f"{origin.operator}: {mismatch}", origin, types)


@_Wrapper(
    _shapes,
    _dtypes,
    complete=_checked,
    output_count=_output_count,
    state=_state,
    takes_gradient=_takes_gradient,
    typing_only=_measured_only,
    public=False,
    takes_complex=True,
).define
def with_lengths(*operands: Value, of: Any, results: Sequence[TensorType]) -> Sequence[Value]:
    """The operator `of`, whose attributes hold formulas.

    The operands are its inputs, and then the other tensors that the formulas measure.
    """
    op, roles, attrs = _at(of, lambda leaf: operands[leaf.source].shape[leaf.axis])
    return Node(op, operands[: len(roles)], roles, attrs, *identify(op.name, None), results).outputs


def resolved(node: Node, inputs: Sequence[Value]) -> Node:
    """The node that a typed `with_lengths` stands for."""
    with inheriting(node.name, node.origin):
        first: Value = with_lengths.invoke(node, inputs)[0]
    return first.node


def build_with_lengths(op: Op, arguments: dict[str, Any], name: str) -> Node:
    """As `op.build`, for arguments whose attributes hold formulas over values."""
    name, origin = identify(op.name, name)
    open_attrs = {
        role: with_parts(argument, np.ndarray | np.generic, lambda array: array.tolist())
        for role, argument in arguments.items()
        if not op.signature.parameters[role].is_input and holds(argument, Formula)
    }
    open_attrs = {role: with_parts(x, Formula, lambda same: same) for role, x in open_attrs.items()}
    stand_ins = {
        role: with_parts(x, Formula, lambda formula: 0.5 if formula.is_float else 1)
        for role, x in open_attrs.items()
    }
    inputs, roles, attrs = op.converted(arguments | stand_ins, origin)
    leaves = (leaf for formula in parts_of(open_attrs, Formula) for leaf in formula.axes)
    operands = [*inputs, *dict.fromkeys(x.source for x in leaves if x.source not in inputs)]
    try:
        attrs = dict(op.complete(inputs, attrs))
    except TypeMismatch as mismatch:
        raise op.error_for(mismatch, origin, roles, inputs) from None
    for role, attribute in open_attrs.items():
        attrs[role] = with_parts(attribute, Formula, lambda formula: formula.over(operands.index))
    wrapped = {"of": Application(op, roles, attrs)}
    return with_lengths.node((*operands,), ("operands",) * len(operands), wrapped, name, origin)

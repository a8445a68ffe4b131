"""Turns an operator's call into an operation, and its numbers and arrays into arguments.

Types are inferred only when a call of a new form is met.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symgrad.eager.operations import Operation, RecentlyUsed, argument, conformed
from symgrad.eager.tensor_base import TensorBase, holds_tensors
from symgrad.ir.attributes import exact_key
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType, kind_of
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import Op, as_value
from symgrad.ir.ops.arithmetic import power
from symgrad.ir.ops.conversion import zeros
from symgrad.ir.ops.sources import frozen_array, variable
from symgrad.ir.origin import Origin, identify, inheriting
from symgrad.ir.signature import Parameter
from symgrad.ir.types import Ints, TensorType
from symgrad.passes.halves import is_beyond
from symgrad.passes.inference import Inference, require_complete

if TYPE_CHECKING:
    pass

_PLAIN_EXPONENTS = (2, 3, -1, 0.5)
"""These are compiled in, since a rewrite rule has far cheaper forms for them."""


class Made(NamedTuple):
    """An input that the call left out: a stream, private state, or a neutral scale or shift."""

    init: Any
    shape: Ints
    dtype: DType


class Template(NamedTuple):
    operation: Operation
    """It takes the call's operands, and then what is `made`."""
    conversions: Sequence[tuple[int, DType]]
    """The operands that are numbers or arrays, by position, and the dtypes that they take."""
    made: Sequence[Made]
    retyped: Sequence[tuple[int, DType]]
    """The weakly typed operands to convert first, by position, with their new dtypes."""
    weak_outputs: Ints
    """The positions of the weakly typed outputs, whose float dtype nothing in the call fixed."""


_TEMPLATES: RecentlyUsed[Template] = RecentlyUsed(2048)


def match(
    op: Op, arguments: dict[str, Any], name: str, open_float: DType | None = None
) -> tuple[Template, list[Any]]:
    """The template for a call's bound arguments, and its operands in order.

    `open_float` is the dtype for a float result that nothing else decides.
    """
    key: list[Hashable] = [op, open_float]
    operands: list[Any] = []
    for role, parameter in op.signature.parameters.items():
        given = arguments[role]
        if parameter.convert:
            if given is not parameter.default:
                key += role, _attribute_key(parameter, arguments)
        elif isinstance(given, TensorBase) and not (
            parameter.variadic or parameter.learned or given._cell.is_weak
        ):  # the commonest case of the last branch
            key += role, given._shape, given._cell.shape, given._cell.dtype, False
            operands.append(given)
        elif _is_compiled_in(op, role, arguments):
            key += role, repr(given)
        elif given is not None and not _is_switched_off(parameter, arguments):
            key.append(role)
            for operand in given if parameter.variadic else (given,):
                if isinstance(operand, TensorBase):
                    cell = operand._cell
                    key += operand._shape, cell.shape, cell.dtype, cell.is_weak and is_weak(operand)
                else:
                    operand = _plain(op, role, operand)
                    key.append(_kind_of_plain(operand))
                operands.append(operand)
    template = _TEMPLATES.get(form := tuple(key))
    if template is None:
        template = _TEMPLATES.add(form, _build(op, arguments, operands, name, open_float))
    return template, operands


def is_weak(tensor: TensorBase) -> bool:
    """Whether a tensor is still weakly typed: it has not been written to, flagged or aliased."""
    cell, node = tensor._cell, tensor._parent
    if not cell.is_weak or node is None or tensor._flag or cell.is_fixed:
        return False
    cell.notice_writes()
    return not cell.written


def _attribute_key(parameter: Parameter, arguments: dict[str, Any]) -> Hashable:
    assert parameter.convert
    try:
        arguments[parameter.name] = value = parameter.convert(arguments[parameter.name])
    except (TypeError, ValueError, OverflowError):
        return object()  # building the node says what is wrong
    return value if type(value) in (int, str) else exact_key(value)


def _is_compiled_in(op: Op, role: str, arguments: Mapping[str, Any]) -> bool:
    """Whether a number is compiled in as a constant, rather than passed as an argument.

    That holds for common exponents, for the whole ones of a complex base, and for a number beyond
    the range of a 16-bit operand.
    """
    if not isinstance(given := arguments[role], (int, float)):
        return False
    if op is power and role == "rhs":
        base = arguments["lhs"]
        is_complex = isinstance(base, TensorBase) and base._cell.dtype.is_complex
        if given in _PLAIN_EXPONENTS or (is_complex and isinstance(given, int)):
            return True
    for other in arguments.values():
        if isinstance(other, TensorBase) and is_beyond(given, other._cell.dtype):
            return True
    return False


def _is_switched_off(parameter: Parameter, arguments: Mapping[str, Any]) -> bool:
    flag = parameter.learned.unless_off if parameter.learned else None
    return flag is not None and not arguments[flag]


def _plain(op: Op, role: str, given: Any) -> Any:
    """A Python number, or an array."""
    if type(given) in (float, complex) or (type(given) is int and -(2**63) <= given < 2**64):
        return given
    try:
        if type(given) is np.ndarray and kind_of(given) in "biufc" and given.dtype.isnative:
            return given
        if isinstance(given, list | tuple) and holds_tensors(given):
            raise TypeError("a list of tensors would lose their gradients: stack them")
        return float(given) if type(given) is int else frozen_array(given)
    except (TypeError, ValueError, OverflowError) as problem:
        raise TypeError(f"{op.name}: bad input {role!r}: {problem}") from None


def _kind_of_plain(operand: Any) -> Hashable:
    """The cache key of a number or an array: all that type rules read, such as sign and width."""
    if type(operand) is float:
        return float, operand > 0
    if type(operand) is complex:
        return complex
    if type(operand) is int:
        return int, operand > 0, operand < 0, max(operand, ~operand, 127).bit_length()
    return operand.shape, operand.dtype, operand.ndim == 0 and bool(operand.real > 0)


def _build(
    op: Op,
    arguments: Mapping[str, Any],
    operands: Sequence[Any],
    name: str,
    open_float: DType | None,
) -> Template:
    """Builds a template. If mixed float widths fail to type, it casts all to the widest."""
    origin = identify(name, name)[1]
    with inheriting(name, origin):
        try:
            return _template(op, arguments, operands, origin, None, open_float)
        except GraphError:
            if (widest := widest_of_mixed_floats(operands)) is None:
                raise
        return _template(op, arguments, operands, origin, widest, open_float)


def widest_of_mixed_floats(operands: Iterable[Any]) -> DType | None:
    """The real dtype to widen mixed float tensors to, or `None` if they agree. Weak ones adapt."""
    floats = [x for x in operands if isinstance(x, TensorBase) and x._cell.dtype.is_float]
    if len({x._cell.dtype.real for x in floats}) < 2:
        return None
    dtypes = {x._cell.dtype.real for x in floats if not is_weak(x)}
    if len(dtypes) == 1:
        return dtypes.pop()
    return DType.float64 if DType.float64 in dtypes else DType.float32


def _template(
    op: Op,
    arguments: Mapping[str, Any],
    operands: Sequence[Any],
    origin: Origin,
    floats: DType | None,
    open_float: DType | None,
) -> Template:
    tensors = {
        at: operand for at, operand in enumerate(operands) if isinstance(operand, TensorBase)
    }
    weak = {at: operand for at, operand in tensors.items() if is_weak(operand)}
    stored = {
        at: argument(TensorType(operand._cell.shape, operand._cell.dtype))
        for at, operand in tensors.items()
        if at not in weak
    }
    # A weak tensor enters inference with no dtype, and takes one from the other operands.
    open_floats = {at: zeros(operand._shape) for at, operand in weak.items()}
    given = [
        as_seen(stored[at], operand, floats)
        if at in stored
        else as_value(open_floats.get(at, operand))
        for at, operand in enumerate(operands)
    ]
    node = op.build(_over(op, arguments, iter(given)))
    left_out = [
        x for x in node.inputs if x.node.op is variable and x.node.attrs["init"] is not None
    ]
    inference = Inference(node.outputs)
    undecided = [at for at, y in enumerate(node.results) if inference.type_of(y).dtype is None]
    if any(operand._cell.dtype is DType.float64 for operand in weak.values()):
        open_float = open_float or DType.float64
    # A weak tensor could not show that it is complex, so an open complex result takes 128 bits.
    if undecided and node.may_be_complex:
        undecided, open_float = [], open_float or inference.complex_width() or DType.float64
    if open_float:
        inference.default_dtypes(inference.nodes, open_float)
    inference.settle_dtypes()
    require_complete(inference)

    retyped, seen = [], {}
    for at, operand in weak.items():
        dtype = inference.type_of(given[at]).dtype
        assert dtype is not None
        if dtype is not operand._cell.dtype:
            retyped.append((at, dtype))
        stored[at] = argument(TensorType(operand._cell.shape, dtype))
        seen[given[at]] = as_seen(stored[at], operand, None)
    types = _operand_types(node, inference)
    positions = {x: at for at, x in enumerate([*given, *left_out])}
    passed = {x: argument(types[x]) for x, at in positions.items() if at not in stored}
    declared = [stored[at] if at in stored else passed[x] for x, at in positions.items()]
    replaced = passed | seen
    inputs = [replaced.get(x, x) for x in node.inputs]
    typed = node.clone(inputs, map(inference.type_of, node.outputs))

    next_state = {}
    for (old, _), (_, new) in zip(node.state_changes, typed.state_changes, strict=True):
        at = positions[old]
        if at < len(given) and at not in stored:
            role = node.roles[node.inputs.index(old)]
            raise TypeError(f"{op.name} changes its input {role!r}, so that must be a tensor")
        next_state[at] = conformed(new, declared[at].type)
    gathered = positions.get(node.inputs[node.roles.index(op.gathers)]) if op.gathers else None
    return Template(
        Operation(
            origin.operator, origin, declared, typed.results, next_state, node.attrs, gathered
        ),
        [(at, declared[at].dtype) for at in range(len(given)) if at not in stored],
        [Made(x.node.attrs["init"], passed[x].shape, passed[x].dtype) for x in left_out],
        retyped,
        tuple(at for at in undecided if typed.results[at].dtype.is_float),
    )


def as_seen(stored: Value, tensor: TensorBase, floats: DType | None) -> Value:
    """The argument for a tensor's cell, in the tensor's own shape, and cast if it is a float."""
    dtype = stored.dtype
    if floats and dtype.is_float:
        dtype = floats.complex if dtype.is_complex else floats
    return conformed(stored, TensorType(tensor._shape, dtype))


def _over(op: Op, arguments: Mapping[str, Any], values: Iterator[Value]) -> dict[str, Any]:
    """The call's arguments, with `values` for its operands and variables for those it left out."""
    bound = dict(arguments)
    for parameter in op.signature.inputs:
        role, learned = parameter.name, parameter.learned
        if _is_switched_off(parameter, arguments):
            bound[role] = None
        elif parameter.variadic:
            bound[role] = [next(values) for _ in arguments[role]]
        elif arguments[role] is not None:
            if not _is_compiled_in(op, role, arguments):
                bound[role] = next(values)
        elif learned and not (learned.trainable and learned.unless_off):  # a bias is just absent
            if learned.trainable and learned.init not in (0, 1):
                raise TypeError(f"{op.name}() on tensors is missing its argument {role!r}")
            bound[role] = variable(init=learned.initialiser(arguments))
    return bound


def _operand_types(node: Node, inference: Inference) -> dict[Value, TensorType]:
    """Each input's type, where a literal has the dtype that the operator would convert it to."""
    slots = [Slot(inference.type_of(x), x.literal) for x in node.inputs]
    results = [Slot(inference.type_of(y)) for y in node.outputs]
    node.op.dtype(Typing(slots, node.roles, results, node.attrs))
    return {
        x: TensorType(slot.shape, slot.dtype if x.literal is None else slot.wanted or slot.dtype)
        for x, slot in zip(node.inputs, slots, strict=True)
    }

"""One node of an ONNX file, as a composition.

Its expansion depends on ranks, dtypes and the values of its static operands, which may be unknown
until a call. So the node stays unexpanded until then. Its type rule is a trial expansion: it runs
the converter on placeholders, and reads the types of the results.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from symgrad.ir.body import placeholder
from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import composition
from symgrad.ir.origin import Origin, inheriting
from symgrad.ir.types import Ints, TensorType, as_type
from symgrad.onnx.ops.catalogue import converters
from symgrad.passes.inference import Inference, require_complete
from symgrad.passes.static_values import elements_of, static_constant

_TRIAL = Origin("onnx_node", "", "", 0)

# A file can hold any attributes, so these errors from a converter are reported as the node's.
_CONVERTER_ERRORS = (TypeMismatch, ArithmeticError, LookupError, TypeError, ValueError)


def _kind(name: Any) -> str:
    if name not in converters():
        raise ValueError(f"the ONNX operator {name!r:.60} is not supported")
    return str(name)


def _declared(types: Any) -> tuple[TensorType, ...]:
    return tuple(as_type(shape, dtype) for shape, dtype in types)


def _check(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    converter, positions = converters()[attrs["kind"]], attrs["positions"]
    problems = [*converter.faults(positions, attrs["attributes"])]
    lacking = converter.unsupported(positions, attrs["attributes"])
    problems += (f"does not support {feature}" for feature in lacking)
    if len(positions) != len(inputs) or not set(attrs["known"]) <= set(range(len(inputs))):
        problems.append("needs a position for each operand")
    if problems:
        raise TypeMismatch(f"{attrs['kind']} {problems[0]}")
    return attrs


def _expansion(operands: Sequence[Value], attrs: Attrs) -> Sequence[Value]:
    converter, count = converters()[attrs["kind"]], len(attrs["declared"])
    arguments: list[Any] = [None] * (max(attrs["positions"], default=-1) + 1)
    for position, value in zip(attrs["positions"], operands, strict=True):
        if converter.needs_elements(position):
            arguments[position] = elements_of(value)
        else:
            arguments[position] = value.type if converter.needs_only_type(position) else value
    asked = {name: count if name == "outputs" else attrs[name] for name in converter.asks_for}
    found = converter.function(*arguments, **attrs["attributes"], **asked)
    results = [found] if isinstance(found, Value) else found[:count]
    if len(results) < count:
        raise TypeMismatch(f"it has {len(results)} outputs, not {count}")
    return results


def _trial_types(t: Typing) -> list[TensorType]:
    known = [
        slot.constant_value if i in t.attrs["known"] else None for i, slot in enumerate(t.inputs)
    ]
    operands = [
        placeholder(slot.type) if array is None else static_constant(array, slot.dtype)
        for slot, array in zip(t.inputs, known, strict=True)
    ]
    results = _expansion(operands, t.attrs)
    if all(value.type.is_complete for value in results):
        return [value.type for value in results]
    inference = Inference(results, boundary=set(operands))
    inference.settle_dtypes()
    require_complete(inference)
    return list(map(inference.type_of, results))


def _shapes(t: Typing) -> None:
    if all(slot.type.is_complete for slot in t.outputs):
        return
    if not all(slot.type.is_complete for slot in t.inputs) or any(
        t.inputs[index].constant_value is None for index in t.attrs["known"]
    ):
        for slot, declared in zip(t.outputs, t.attrs["declared"], strict=True):
            slot.unify_shape(declared.shape)
        return
    try:
        with inheriting("", _TRIAL):
            found = _trial_types(t)
    except (GraphError, *_CONVERTER_ERRORS) as problem:
        reason = str(problem).replace("onnx_node: ", "")
        if reason.endswith(place := f"\n  in {_TRIAL}"):
            reason = reason.removesuffix(place).replace("\n  operands:", ", of")
        raise TypeMismatch(f"{t.attrs['kind']}: {reason}") from None
    for slot, (shape, dtype) in zip(t.outputs, found, strict=True):
        slot.unify_shape(shape)
        slot.unify_dtype(dtype)


def _dtypes(t: Typing) -> None:
    if any(dtype is None for _, dtype in t.attrs["declared"]):
        _shapes(t)  # which finds dtypes too. A `vjp` node runs only the dtype rule.
    for slot, declared in zip(t.outputs, t.attrs["declared"], strict=True):
        if slot.dtype is None:
            slot.unify_dtype(declared.dtype)


def _typing_only(attrs: Attrs) -> list[int]:
    converter = converters()[attrs["kind"]]
    return [i for i, at in enumerate(attrs["positions"]) if converter.needs_only_type(at)]


def _takes_gradient(attrs: Attrs, index: int) -> bool:
    gives_floats = any(dtype is None or dtype.is_float for _, dtype in attrs["declared"])
    return gives_floats and index not in attrs["known"] and index not in _typing_only(attrs)


@composition(
    _shapes,
    _dtypes,
    complete=_check,
    output_count=lambda attrs: len(attrs["declared"]),
    static_inputs=lambda attrs: attrs["known"],
    static_value=elements_of,
    typing_only=_typing_only,
    takes_gradient=_takes_gradient,
    public=False,
)
def onnx_node(
    *operands: Value,
    kind: Annotated[str, _kind],
    attributes: Annotated[Mapping[str, Any], dict],
    positions: Ints,
    declared: Annotated[Sequence[TensorType], _declared],
    opset: int,
    known: Ints = (),
    bodies: Any = (),
    captures: int = 0,
    results: Sequence[TensorType],
) -> Sequence[Value]:
    """The ONNX operator `kind`, in the form that it has in `opset`.

    `positions` gives each operand's index among the ONNX inputs, of which some may be omitted.
    `known` lists the static operands, whose values the converter needs. `declared` has the outputs'
    types, as far as they are known before the expansion. `bodies` are the subgraphs: `then_branch`
    and `else_branch`, or `body`. Each takes its own inputs, and then the last `captures` operands,
    which are the values that it captures from the enclosing graph.
    """
    attrs = {"kind": kind, "attributes": attributes, "positions": positions, "bodies": bodies}
    # The trial expansion is skipped if all types were declared or inferred from consumers, so the
    # converter's errors can first show here.
    try:
        found = _expansion(operands, {**attrs, "declared": declared, "captures": captures})
    except _CONVERTER_ERRORS as problem:
        raise TypeMismatch(f"{kind}: {problem}") from None
    for value, expected in zip(found, results, strict=True):
        if value.type.is_complete and value.type != expected:
            raise TypeMismatch(f"{kind} gives {value.type}, but {expected} is expected of it")
    return found

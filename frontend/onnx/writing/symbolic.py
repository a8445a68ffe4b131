"""Expands a composition under a `ShapeEnv`, in each variant that its operands' lengths call for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from symgrad.ir.body import Body, placeholder
from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Attrs, Node, Value, toposort, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.deferred import Derivative, primals
from symgrad.ir.ops.reshaping import reshape
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.origin import inheriting
from symgrad.ir.sizes import LONGEST, ShapeEnv, witness
from symgrad.ir.types import Dim, TensorType, is_known
from symgrad.ir.variants import TooManyVariants, Unproved, Variant, variants
from symgrad.onnx.writing.arithmetic import Computed, evaluated, leaves, map_leaves, names_in
from symgrad.onnx.writing.builder import OnnxValue, Unwritable
from symgrad.onnx.writing.portable import with_portable_expansion
from symgrad.passes.decompose import with_types
from symgrad.passes.expansion import expand

IRREGULAR = "what it computes depends on a length that is not fixed"
_MOST_VARIANTS = 4096  # each name may be 0, 1 or more, and most combinations are type errors


@dataclass(frozen=True, eq=False, repr=False)
class TypedBody(Body):
    """One with `Computed` attributes, which type rules cannot take. It keeps its types instead."""

    operand_dtypes: Mapping[Node, list[DType]]
    """What each node converts its operands to."""


def expansions(node: Node, operands: Sequence[OnnxValue]) -> tuple[list[Variant[Body]], bool]:
    """The node expanded by one level, and whether these surely serve all sizes that it takes."""

    def build(lengths: Mapping[str, int], env: ShapeEnv) -> Body | Exception:
        try:
            typed = _typed_at(node, operands, lengths)
        except (TypeMismatch, GraphError, ZeroDivisionError) as problem:
            return problem
        try:
            return _expansion(typed)
        except Exception as problem:
            if not lengths and not isinstance(problem, GraphError):
                raise
            if env.atoms and _expands_at(node, operands, lengths):
                for length in lengths.values():
                    int(length)  # only the symbols were at fault, so restart with these numbers
            return problem

    ranges = dict.fromkeys(_free_names(node, operands), (0, LONGEST))
    found, is_proved = list[Variant[Body | Exception]](), True
    try:
        with inheriting(node.name, node.origin):
            for variant in variants(ranges, build, _MOST_VARIANTS, is_wide=True):
                found.append(variant)
    except Unproved:
        is_proved = False
    except TooManyVariants:
        raise Unwritable(IRREGULAR) from None
    if valid := [cast(Variant[Body], x) for x in found if isinstance(x.result, Body)]:
        return valid, is_proved
    raise Unwritable(str(found[0].result).partition("\n")[0])


def _free_names(node: Node, operands: Sequence[OnnxValue]) -> Iterator[str]:
    free = operands[_seed_count(node.op, node.attrs, len(operands)) :]
    dims = [dim for x in free for dim in x.shape if isinstance(dim, str)]
    for dim in (*dims, *computed_attributes(node.attrs)):
        yield from names_in(dim.tree if isinstance(dim, Computed) else dim)


def computed_attributes(attrs: Attrs) -> Iterator[Computed]:
    for leaf in leaves(attrs):
        if isinstance(leaf, Computed):
            yield leaf
        elif isinstance(leaf, TypedBody):
            yield from (
                x for node in toposort(leaf.results) for x in computed_attributes(node.attrs)
            )


def _expands_at(node: Node, operands: Sequence[OnnxValue], lengths: Mapping[str, int]) -> bool:
    try:
        _expansion(_typed_at(node, operands, {name: witness(n) for name, n in lengths.items()}))
    except Exception:  # so no call could have these lengths either
        return False
    return True


def _expansion(node: Node) -> Body:
    results = with_types(expand(with_portable_expansion(node)), node, set(node.inputs))
    if results[0].node.op is reshape:  # a length of 0 would give another operator, for no gain
        results = [reshape_to(results[0].node.inputs[0], results[0].shape), *results[1:]]
    return Body((*node.inputs,), (*results,))


def _typed_at(node: Node, operands: Sequence[OnnxValue], lengths: Mapping[str, int]) -> Node:
    """The node over placeholders, if its type rules accept these lengths."""
    attrs = _attributes_at(node.attrs, lengths)
    inputs = [Slot(TensorType(dtype=x.dtype)) for x in operands]
    outputs = [Slot(TensorType(dtype=y.dtype)) for y in node.outputs]
    types = *(x.type for x in operands), *(y.type for y in node.outputs)
    for slot, known in zip((*inputs, *outputs), types, strict=True):
        shape = _type_at(known, lengths).shape
        if any(is_known(dim) and dim < 0 for dim in shape or ()):
            raise TypeMismatch("a length is negative")
        slot.unify_shape(shape)
    for slot, operand in zip(inputs, operands, strict=True):
        slot.constant_value = operand.array
    _shape_seeds(node.op, attrs, inputs)
    for rule in (node.op.shape, node.op.dtype):
        rule(Typing(inputs, node.roles, outputs, attrs))
    if not all(slot.type.is_complete for slot in (*inputs, *outputs)):
        raise Unwritable("its shapes do not follow from its operands' lengths")
    parameters = [
        placeholder(slot.type) if x.array is None else constant(x.array, x.dtype)
        for x, slot in zip(operands, inputs, strict=True)
    ]
    return node.clone(parameters, [slot.type for slot in outputs], attrs=attrs)


def _type_at(known: TensorType, lengths: Mapping[str, int]) -> TensorType:
    def dim_at(dim: Dim) -> Dim:
        if not isinstance(dim, str):
            return dim
        tree = dim.tree if isinstance(dim, Computed) else dim
        return evaluated(tree, lengths) if lengths.keys() >= {*names_in(tree)} else None

    return TensorType(known.shape and tuple(map(dim_at, known.shape)), known.dtype)


def _attributes_at(attrs: Attrs, lengths: Mapping[str, int]) -> Attrs:
    def node_at(node: Node, inputs: list[Value]) -> Sequence[Value]:
        types = [_type_at(y.type, lengths) for y in node.outputs]
        return node.clone(inputs, types, attrs=_attributes_at(node.attrs, lengths)).outputs

    def leaf_at(leaf: Any) -> Any:
        if isinstance(leaf, TypedBody):
            values = transform([*leaf.parameters, *leaf.results], node_at)
            return Body((*values[: len(leaf.parameters)],), (*values[len(leaf.parameters) :],))
        return evaluated(leaf.tree, lengths) if isinstance(leaf, Computed) else leaf

    return cast(Attrs, map_leaves(leaf_at, attrs))


def _seed_count(op: Op, attrs: Attrs, operands: int) -> int:
    """How many leading operands are a derivative's seeds, whose shapes follow from the others'."""
    if not isinstance(op, Derivative):
        return 0
    of, roles, own = attrs["of"]
    return operands - len(roles) + _seed_count(of, own, len(roles))


def _shape_seeds(op: Op, attrs: Attrs, inputs: Sequence[Slot]) -> None:
    """Shapes the operands that stand for the outputs of `of`, which no type rule does."""
    if isinstance(op, Derivative):
        (of, roles, of_attrs), operands = attrs["of"], primals(inputs, attrs)
        _shape_seeds(of, of_attrs, operands)
        results = [Slot(TensorType()) for _ in range(of.output_count(of_attrs))]
        for rule in (of.shape, of.dtype):
            rule(Typing(operands, roles, results, of_attrs))
        first = len(inputs) - len(operands) - len(attrs["seeded"])
        for index, slot in zip(attrs["seeded"], inputs[first:], strict=False):
            slot.unify_shape(results[index].shape)

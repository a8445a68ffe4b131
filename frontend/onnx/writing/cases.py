"""Merges the variants of an expansion into as few graphs as serve them all.

A variant needs no graph of its own if another's graph, given its lengths, is the very same. That is
usual: the sum over `n` rows is also the sum over 1, and over 0. The file chooses among the graphs
that remain when it runs, by their variants' guards.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.attributes import exact_key
from symgrad.ir.body import Body, placeholder
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.sources import dim_value, weakly_typed
from symgrad.ir.sizes import LONGEST, Size, is_symbolic
from symgrad.ir.types import Dim, TensorType
from symgrad.ir.variants import Variant, atom_of
from symgrad.onnx.writing.arithmetic import Computed, Tree, evaluated, leaves, map_leaves, tree_of
from symgrad.onnx.writing.builder import Unwritable
from symgrad.onnx.writing.symbolic import IRREGULAR, TypedBody
from symgrad.passes.decompose import wanted_dtypes

_MOST_CASES = 64


class Condition(NamedTuple):
    """How a length compares with zero."""

    length: Tree
    relation: str


class Case(NamedTuple):
    body: TypedBody
    """Its lengths are names, `Computed`, or `None` where its variants do not agree on one."""
    alternatives: Sequence[Sequence[Condition]]
    """It serves the lengths that meet all the conditions in any one of these."""


def cases_of(variants: Sequence[Variant[Body]]) -> list[Case]:
    """The most general comes last."""
    groups: list[_Group] = []
    for variant in sorted(variants, key=_generality, reverse=True):
        if not any(group.absorb(variant) for group in groups):
            groups.append(_Group(variant))
        if len(groups) > _MOST_CASES:
            raise Unwritable(IRREGULAR)
    return [group.case() for group in reversed(groups)]


def _generality(variant: Variant[Body]) -> tuple[int, int]:
    equalities = sum(guard.relation == "==" for guard in variant.guards)
    return len(set(filter(is_symbolic, variant.lengths.values()))), -equalities


def _tree(variant: Variant[Body], size: Index | int) -> Tree:
    names = {atom_of(name): name for name in variant.lengths}
    return tree_of(Index.of(size), variant.env.atoms, names)


def _conditions(variant: Variant[Body]) -> Iterator[Condition]:
    for expression, relation in variant.guards:
        if expression.at_zero(*expression.variables).constant != LONGEST:  # which goes unsaid
            yield Condition(_tree(variant, expression), relation)


def _number(value: Value) -> Any:
    """The value of a scalar constant, or of a length: one variant may have it as either."""
    if value.node.op is weakly_typed:
        return _number(value.node.inputs[0])
    if value.node.op is dim_value:
        return value.node.attrs["size"]
    array = value.constant_value
    return None if array is None or array.ndim else array.item()


def _has_sizes(body: Body) -> bool:
    attributes = (leaf for node in _nodes(body) for leaf in leaves(node.attrs))
    return any(_has_sizes(x) if isinstance(x, Body) else isinstance(x, Size) for x in attributes)


def _nodes(body: Body) -> list[Node]:
    return toposort(body.results, set(body.parameters))


class _Group:
    """Some variants, all of which the first one's graph serves."""

    def __init__(self, first: Variant[Body]) -> None:
        self._variants = [first]
        self._varying: set[tuple[Value, int]] = set()
        """The axes whose lengths in the first variant do not hold for all."""

    def absorb(self, variant: Variant[Body]) -> bool:
        comparison = _Comparison(self._variants[0], variant)
        if is_same := comparison.same_bodies(self._variants[0].result, variant.result):
            self._variants.append(variant)
            self._varying |= comparison.varying
        return is_same

    def case(self) -> Case:
        body = self._spelt(self._variants[0].result)
        return Case(body, [[*_conditions(variant)] for variant in self._variants])

    def _spelt(self, body: Body) -> TypedBody:
        """The body with no `Size` in it."""
        parameters = {x: placeholder(self._type(x)) for x in body.parameters}
        dtypes: dict[Node, list[DType]] = {}

        def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
            attrs, types = map_leaves(self._attribute, node.attrs), map(self._type, node.outputs)
            spelt = node.clone([parameters.get(x, x) for x in inputs], types, attrs=attrs)
            dtypes[spelt] = wanted_dtypes(node, [*node.inputs])
            return spelt.outputs

        results = (parameters.get(y, y) for y in transform(body.results, rebuild, parameters))
        return TypedBody((*parameters.values(),), (*results,), dtypes)

    def _attribute(self, leaf: Any) -> Any:
        if isinstance(leaf, Body) and _has_sizes(leaf):
            if not all(y.type.is_complete for node in _nodes(leaf) for y in node.outputs):
                raise Unwritable(IRREGULAR)
            return self._spelt(leaf)
        return Computed(_tree(self._variants[0], leaf.index)) if isinstance(leaf, Size) else leaf

    def _type(self, value: Value) -> TensorType:
        def spelt(axis: int, dim: Dim) -> Dim:
            if (value, axis) in self._varying:
                return None
            if not isinstance(dim, Size):
                return dim
            tree = _tree(self._variants[0], dim.index)
            return tree if isinstance(tree, str) else Computed(tree)

        return TensorType(tuple(spelt(*pair) for pair in enumerate(value.shape)), value.dtype)


class _Comparison:
    """Whether a general variant's graph, at a special variant's lengths, is the latter's."""

    def __init__(self, general: Variant[Body], special: Variant[Body]) -> None:
        self._general, self._special = general, special
        self.varying: set[tuple[Value, int]] = set()

    def same_bodies(self, ours: Body, theirs: Body, is_typed: bool = True) -> bool:
        """Pairs the values off, from the results back."""
        if (len(ours.parameters), len(ours.results)) != (
            len(theirs.parameters),
            len(theirs.results),
        ):
            return False
        parameters = dict(zip(ours.parameters, theirs.parameters, strict=True))
        pending = [*zip(ours.results, theirs.results, strict=True), *parameters.items()]
        seen: set[tuple[Value, Value]] = set()
        while pending:
            if (pair := pending.pop()) in seen:
                continue
            seen.add(pair)
            a, b = pair
            if (number := _number(a)) is not None and (other := _number(b)) is not None:
                has_same_type = a.type == b.type or a.literal is not None or b.literal is not None
                if not (has_same_type and self._same_leaves(number, other)):
                    return False
            elif a in parameters:
                if parameters[a] is not b or (is_typed and not self._same_types(a, b)):
                    return False
            elif b not in theirs.parameters and self._same_nodes(a, b, is_typed):
                pending += zip(a.node.inputs, b.node.inputs, strict=True)
            else:
                return False
        return True

    def _same_nodes(self, a: Value, b: Value, is_typed: bool) -> bool:
        ours, theirs = a.node, b.node
        if (ours.op, ours.roles, a.index) != (theirs.op, theirs.roles, b.index):
            return False
        if _outline(ours.attrs) != _outline(theirs.attrs) or len(ours.outputs) != len(
            theirs.outputs
        ):
            return False
        return all(map(self._same_leaves, leaves(ours.attrs), leaves(theirs.attrs))) and (
            not is_typed or all(map(self._same_types, ours.outputs, theirs.outputs))
        )

    def _same_types(self, a: Value, b: Value) -> bool:
        """Lengths may differ: with the same operators, they follow from the operands'."""
        if a.dtype is not b.type.dtype or b.type.shape is None or a.ndim != b.ndim:
            return False
        for axis, dims in enumerate(zip(a.shape, b.type.shape, strict=True)):
            if not self._same_leaves(*dims):
                self.varying.add((a, axis))
        return True

    def _same_leaves(self, a: Any, b: Any) -> bool:
        if isinstance(a, Body):
            return a is b or (isinstance(b, Body) and self.same_bodies(a, b, _has_sizes(a)))
        if isinstance(a, Size):
            if (a := self._instance(a)) is None:
                return False
            if isinstance(b, float | np.integer) and not isinstance(a, Size):
                return bool(a == b)
        if isinstance(a, Size) or isinstance(b, Size):
            return a is b
        return exact_key(a) == exact_key(b)

    def _instance(self, size: Size) -> int | None:
        """A size of the general variant in the special one, if that takes no new guard."""
        env, lengths = self._special.env, self._special.lengths
        guards = dict(env.guards)
        try:
            found = evaluated(_tree(self._general, size.index), lengths)
        except ZeroDivisionError:
            found = None
        if len(env.guards) == len(guards):
            return found
        env.guards = guards
        env.memo.clear()
        return None


def _outline(attrs: Any) -> Any:
    return map_leaves(lambda leaf: None, attrs)

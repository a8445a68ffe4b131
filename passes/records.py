"""Turns arrays of structures into structures of arrays, where that fills the vectors.

A *record* is the short trailing axes of an array, such as the coordinates of N points. Loops over
records use a few lanes each, or gather. With the long axis innermost they are plain vector code:

    sum(d * d, axis=1) for d[N, 3]  ->  sum(t * t, axis=0) for t = d.T

Operators that pass records to one another change together, if they save more strided accesses than
the transposes at their boundary cost.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.views import broadcast, concatenate, place, reshape_to, slice_, transpose
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Assembly, Elementwise, Reduction, View
from symgrad.ir.sizes import typical, typicals
from symgrad.ir.types import Ints
from symgrad.passes.rewrite import RuleSet, rewrite
from symgrad.passes.simplify import repeated_transpose, view_of_a_number

_LONG = 32  # elements along an axis
_LARGEST_RECORD = 64  # elements
_FULL_VECTOR = 8  # elements; a last axis of as many is no worse than a long one
_MARGIN = 1.5  # by which the saving must exceed the cost

_TIDYING = RuleSet()
_TIDYING.on(transpose)(repeated_transpose)
_TIDYING.on(transpose)(view_of_a_number)


def _long_axis(shape: Ints) -> int | None:
    """The axis along which a shape lists records, counted from the end, if it does."""
    lengths = typicals(shape)
    axis = next((at for at in range(-1, -len(shape) - 1, -1) if lengths[at] >= _LONG), -1)
    return axis if axis < -1 and 1 < math.prod(lengths[axis + 1 :]) <= _LARGEST_RECORD else None


def _loop_shape(node: Node) -> Ints:
    return node.inputs[0].shape if isinstance(node.op, Reduction) else node.out.shape


def _works_on_records(node: Node) -> bool:
    is_loop = isinstance(node.op, Elementwise | Reduction | Assembly)
    return is_loop and _long_axis(_loop_shape(node)) is not None


def _producer(value: Value) -> Node:
    while isinstance(value.node.op, View):
        value = value.node.inputs[0]
    return value.node


def _unrepeated(value: Value) -> Value:
    return value.node.inputs[0] if value.node.op is broadcast else value


def _holds_records(operand: Value, node: Node) -> bool:
    """Whether an operand has the same long axis as the loop that reads it, and records along it."""
    return _long_axis(_unrepeated(operand).shape) == _long_axis(_loop_shape(node))


def _strided_accesses(node: Node) -> int:
    """How many elements a node reaches a few at a time, as its loops cannot be coalesced."""
    shape = typicals(_loop_shape(node))
    is_flat = isinstance(node.op, Elementwise) and all(
        x.size == 1 or (x.shape == node.out.shape and x.size == _producer(x).out.size)
        for x in node.inputs
    )
    last = next(length for length in reversed(shape) if length > 1)
    return 0 if is_flat or last >= _FULL_VECTOR else math.prod(shape)


def _worth_transposing(nodes: Sequence[Node], results: Sequence[Value]) -> set[Node]:
    leaders = {node: node for node in nodes if _works_on_records(node)}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    entering: dict[tuple[Node, Value], None] = {}
    leaving = dict.fromkeys(results)
    for node in (node for node in nodes if not isinstance(node.op, View)):
        for x in node.inputs:
            if node not in leaders or not _holds_records(x, node):
                leaving[x] = None
            elif _producer(x) in leaders:
                leaders[leader(node)] = leader(_producer(x))
            else:
                entering[node, _unrepeated(x)] = None

    savings, costs = Counter[Node](), Counter[Node]()
    for node in leaders:
        savings[leader(node)] += _strided_accesses(node)
    for group, x in {(leader(node), x) for node, x in entering}:
        costs[group] += typical(x.size)
    for x in map(_unrepeated, leaving):
        if (source := _producer(x)) in leaders and _long_axis(source.out.shape):
            is_field = _long_axis(x.shape) is None and typical(x.size) < typical(source.out.size)
            (savings if is_field else costs)[leader(source)] += typical(x.size)
    return {node for node in leaders if savings[leader(node)] > _MARGIN * costs[leader(node)]}


def transpose_records(results: Sequence[Value]) -> list[Value]:
    if not (chosen := _worth_transposing(toposort(results), results)):
        return list(results)

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in chosen:
            return node.with_inputs(inputs).outputs
        axis, rank = _long_axis(_loop_shape(node)), node.out.ndim
        assert axis is not None
        order = (*range(rank + axis), *range(rank + axis + 1, rank), rank + axis)
        with inheriting(node.name, node.origin):
            operands = [
                _permuted(new, order, _holds_records(old, node) and _producer(old) not in chosen)
                for old, new in zip(node.inputs, inputs, strict=True)
            ]
            undo = [order.index(at) for at in range(rank)]
            return [transpose(_on_permuted(node, operands, order), undo)]

    return rewrite(transform(results, visit), _TIDYING)


def _permuted(value: Value, order: Ints, is_copied: bool) -> Value:
    rank, inner = len(order), value.node
    if value.ndim == 0:
        return value
    if value.ndim < rank:
        value = reshape_to(value, ((1,) * rank + value.shape)[-rank:])
    shape = [value.shape[axis] for axis in order]
    if inner.op is broadcast:
        return broadcast(_permuted(inner.inputs[0], order, is_copied), shape)
    if is_copied:  # no strides can flatten a transposed array, so this lays it out anew
        return reshape_to(reshape_to(transpose(value, order), [value.size]), shape)
    if inner.op is slice_ and inner.out is value:  # keeps it next to its join, for stencil fusion
        return slice_(transpose(inner.inputs[0], order), **_permuted_attributes(inner, order))
    return transpose(value, order)


def _permuted_attributes(node: Node, order: Ints) -> dict[str, list[int]]:
    return {name: [per_axis[axis] for axis in order] for name, per_axis in node.attrs.items()}


def _on_permuted(node: Node, operands: Sequence[Value], order: Ints) -> Value:
    if node.op is concatenate:
        return concatenate(operands, axis=order.index(node.attrs["axis"] % len(order)))
    if node.op is place:
        return place(*operands, **_permuted_attributes(node, order))
    if isinstance(node.op, Reduction):
        return node.op(*operands, sorted(map(order.index, node.attrs["axes"])))
    return node.op(*operands, **node.attrs)

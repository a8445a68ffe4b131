"""Chooses how values lie in memory, where the graph leaves a choice."""

from collections import Counter
from collections.abc import Sequence

from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.barriers import barrier
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.views import (
    broadcast,
    concatenate,
    permutation,
    place,
    reshape_to,
    slice_,
    transpose,
)
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Elementwise, Reduction
from symgrad.ir.types import Ints
from symgrad.passes.rewrite import RuleSet, rewrite
from symgrad.passes.simplify import repeated_transpose, view_after_barrier, view_of_a_number

_SINKING = RuleSet()
_SINKING.on(transpose)(repeated_transpose)
_SINKING.on(transpose)(view_of_a_number)
_SINKING.on(barrier)(view_after_barrier)


def choose_layouts(outputs: Sequence[Value]) -> list[Value]:
    return sink_transposes(orient_products(outputs))


def orient_products(outputs: Sequence[Value]) -> list[Value]:
    """Computes `(a @ b).T` as `b.T @ a.T`: a product reads either orientation at full speed.

    The gradient of a transposed weight has this form, and the optimiser then reads it in order.
    """
    uses = Counter([*outputs, *(value for node in toposort(outputs) for value in node.inputs)])

    def orient(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is transpose and inputs[0].node.op is contract and uses[node.inputs[0]] == 1:
            rank = node.out.ndim
            swap = (*range(rank - 2), rank - 1, rank - 2)
            if permutation(node.attrs["axes"], rank) == swap:
                product = inputs[0].node
                with inheriting(product.name, product.origin):
                    return [contract(*(transpose(each, swap) for each in product.inputs[::-1]))]
        return node.with_inputs(inputs).outputs

    return transform(outputs, orient)


def sink_transposes(outputs: Sequence[Value]) -> list[Value]:
    """Computes in the order in which the operands lie, and transposes the result instead.

    Loops over transposed operands would gather. Sunk transposes often meet their inverses: so
    images stay channels-last from one convolution to the next, whatever the user wrote.
    """
    return rewrite(outputs, _SINKING)


def _scattering_order(value: Value) -> Ints | None:
    """The order of a transpose that parts the neighbours along its input's innermost axis."""
    if value.node.op is not transpose:
        return None
    order = permutation(value.node.attrs["axes"], value.ndim)
    long = [source for source, length in zip(order, value.shape, strict=True) if length > 1]
    return order if long and long[-1] != max(long) else None


def _shared_order(operands: Sequence[Value], rank: int) -> Ints | None:
    """The order that all of these have. A repeated value is as cheap to read in any order."""
    orders = {_scattering_order(x) for x in operands if x.node.op is not broadcast}
    order = orders.pop() if len(orders) == 1 else None
    return order if order and len(order) == rank else None


def _undone(per_axis: Sequence[int], order: Ints) -> list[int]:
    return [per_axis[order.index(axis)] for axis in range(len(order))]


def _aligned(value: Value, rank: int) -> Value:
    return value if value.ndim == rank else reshape_to(value, ((1,) * rank + value.shape)[-rank:])


def _untransposed(value: Value, order: Ints) -> Value:
    if value.ndim == 0:
        return value
    return transpose(_aligned(value, len(order)), _undone(range(len(order)), order))


@_SINKING.on(transpose)
def transpose_before_repeating(node: Node) -> Value | None:
    inner = node.inputs[0].node
    if inner.op is not broadcast:
        return None
    small = _aligned(inner.inputs[0], node.out.ndim)
    return broadcast(transpose(small, **node.attrs), node.out.shape)


@_SINKING.on(Elementwise)
def map_before_transposing(node: Node) -> Value | None:
    order = _shared_order([x for x in node.inputs if x.size == node.out.size], node.out.ndim)
    if order is None:
        return None
    return transpose(node.op(*(_untransposed(x, order) for x in node.inputs), **node.attrs), order)


@_SINKING.on(Reduction)
def reduce_before_transposing(node: Node) -> Value | None:
    if (order := _shared_order(node.inputs, node.out.ndim)) is None:
        return None
    axes = sorted(order[axis] for axis in node.attrs["axes"])
    return transpose(node.op(_untransposed(node.inputs[0], order), axes), order)


@_SINKING.on(slice_, place)
def cut_before_transposing(node: Node) -> Value | None:
    if (order := _shared_order(node.inputs, node.out.ndim)) is None:
        return None
    attrs = {name: _undone(per_axis, order) for name, per_axis in node.attrs.items()}
    return transpose(node.op(*(_untransposed(x, order) for x in node.inputs), **attrs), order)


@_SINKING.on(concatenate)
def join_before_transposing(node: Node) -> Value | None:
    if (order := _shared_order(node.inputs, node.out.ndim)) is None:
        return None
    pieces = [_untransposed(x, order) for x in node.inputs]
    return transpose(concatenate(pieces, axis=order[node.attrs["axis"]]), order)

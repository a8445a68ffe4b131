"""Layout optimisation: moves transposes so that kernels read memory contiguously.

A transpose of a matmul is folded into its operands. Others sink towards the outputs, where they
often cancel:

    exp(x.T) + y.T  ->  (exp(x) + y).T
"""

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
from symgrad.passes.duplication import duplicate_cheap_maps
from symgrad.passes.records import transpose_records
from symgrad.passes.rewrite import RuleSet, rewrite
from symgrad.passes.simplify import repeated_transpose, view_after_barrier, view_of_a_number
from symgrad.passes.streaming import stream_matrices

_SINKING = RuleSet()
_SINKING.on(transpose)(repeated_transpose)
_SINKING.on(transpose)(view_of_a_number)
_SINKING.on(barrier)(view_after_barrier)


def choose_layouts(outputs: Sequence[Value], on_cpu: bool = False) -> list[Value]:
    """A GPU keeps its matrix kernel for few rows, and would launch more for repeated arithmetic."""
    outputs = transpose_records(sink_transposes(orient_matmuls(outputs)))
    outputs = stream_matrices(outputs, few_rows=on_cpu)
    return duplicate_cheap_maps(outputs) if on_cpu else outputs


def orient_matmuls(outputs: Sequence[Value]) -> list[Value]:
    """Rewrites `(a @ b).T` to `b.T @ a.T`, since a matmul reads either layout at full speed.

    The gradient of a transposed weight has this form. The optimiser then reads it contiguously.
    """
    uses = Counter([*outputs, *(value for node in toposort(outputs) for value in node.inputs)])

    def orient(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is transpose and inputs[0].node.op is contract and uses[node.inputs[0]] == 1:
            rank = node.out.ndim
            swap = (*range(rank - 2), rank - 1, rank - 2)
            if permutation(node.attrs["axes"], rank) == swap:
                matmul = inputs[0].node
                with inheriting(matmul.name, matmul.origin):
                    return [
                        contract(*(transpose(operand, swap) for operand in matmul.inputs[::-1]))
                    ]
        return node.with_inputs(inputs).outputs

    return transform(outputs, orient)


def sink_transposes(outputs: Sequence[Value]) -> list[Value]:
    """Moves transposes from the operands of an operator to its result.

    Loops over transposed operands would need gathers. Sunk transposes often cancel, so images stay
    channels-last from one convolution to the next, whatever layout the user wrote.
    """
    return rewrite(outputs, _SINKING)


def _strided_permutation(value: Value) -> Ints | None:
    """The permutation of a transpose that moves its input's innermost non-unit axis, or None."""
    if value.node.op is not transpose:
        return None
    order = permutation(value.node.attrs["axes"], value.ndim)
    long = [source for source, length in zip(order, value.shape, strict=True) if length > 1]
    return order if long and long[-1] != max(long) else None


def _common_permutation(operands: Sequence[Value], rank: int) -> Ints | None:
    """The strided permutation of all the operands, or None. Broadcasts suit any, so are ignored."""
    orders = {_strided_permutation(x) for x in operands if x.node.op is not broadcast}
    order = orders.pop() if len(orders) == 1 else None
    return order if order and len(order) == rank else None


def _unpermuted(per_axis: Sequence[int], order: Ints) -> list[int]:
    return [per_axis[order.index(axis)] for axis in range(len(order))]


def _aligned(value: Value, rank: int) -> Value:
    return value if value.ndim == rank else reshape_to(value, ((1,) * rank + value.shape)[-rank:])


def _untransposed(value: Value, order: Ints) -> Value:
    if value.ndim == 0:
        return value
    return transpose(_aligned(value, len(order)), _unpermuted(range(len(order)), order))


@_SINKING.on(transpose)
def transpose_before_repeating(node: Node) -> Value | None:
    inner = node.inputs[0].node
    if inner.op is not broadcast:
        return None
    small = _aligned(inner.inputs[0], node.out.ndim)
    return broadcast(transpose(small, **node.attrs), node.out.shape)


@_SINKING.on(reshape_to)
def unit_axes_before_transposing(node: Node) -> Value | None:
    (data,), shape = node.inputs, node.out.shape
    order, places = _strided_permutation(data), [at for at, n in enumerate(shape) if n != 1]
    if order is None or [shape[at] for at in places] != [n for n in data.shape if n != 1]:
        return None
    sources = [source for source, n in zip(order, data.shape, strict=True) if n != 1]
    moved = {at: places[sorted(sources).index(x)] for at, x in zip(places, sources, strict=True)}
    order = tuple(moved.get(at, at) for at in range(len(shape)))
    return transpose(reshape_to(data.node.inputs[0], _unpermuted(shape, order)), order)


@_SINKING.on(Elementwise)
def map_before_transposing(node: Node) -> Value | None:
    order = _common_permutation([x for x in node.inputs if x.size == node.out.size], node.out.ndim)
    if order is None:
        return None
    return transpose(node.op(*(_untransposed(x, order) for x in node.inputs), **node.attrs), order)


@_SINKING.on(Reduction)
def reduce_before_transposing(node: Node) -> Value | None:
    if (order := _common_permutation(node.inputs, node.out.ndim)) is None:
        return None
    axes = sorted(order[axis] for axis in node.attrs["axes"])
    return transpose(node.op(_untransposed(node.inputs[0], order), axes), order)


@_SINKING.on(slice_, place)
def cut_before_transposing(node: Node) -> Value | None:
    if (order := _common_permutation(node.inputs, node.out.ndim)) is None:
        return None
    attrs = {name: _unpermuted(per_axis, order) for name, per_axis in node.attrs.items()}
    return transpose(node.op(*(_untransposed(x, order) for x in node.inputs), **attrs), order)


@_SINKING.on(concatenate)
def join_before_transposing(node: Node) -> Value | None:
    if (order := _common_permutation(node.inputs, node.out.ndim)) is None:
        return None
    pieces = [_untransposed(x, order) for x in node.inputs]
    return transpose(concatenate(pieces, axis=order[node.attrs["axis"]]), order)

"""A convolution and its gradients as one matmul each, on stored patches (im2col and col2im).

The arguments are those of `ir/ops/correlation.py`, which says when these beat its implicit GEMMs.
The patches take the order in which the weight is stored, so that nothing of its size is reordered.
"""

import math
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.views import inverse_permutation, permutation, reshape_to, transpose
from symgrad.ir.ops.window_specs import WindowSpec, covered, framed, slid
from symgrad.ir.ops.windows import contiguous, overlap_add
from symgrad.ir.types import Ints

_changing: ContextVar[Container[Value] | None] = ContextVar("changing", default=None)


@contextmanager
def allowed(changing: Container[Value] | None) -> Iterator[None]:
    """A block for a back end that gains by stored patches, unless given `None`.

    `changing` has the variables that cannot be prepacked, since calls give or update them.
    """
    token = _changing.set(changing)
    try:
        yield
    finally:
        _changing.reset(token)


def is_allowed() -> bool:
    return _changing.get() is not None


def is_reordered_in_each_call(weight: Value) -> bool:
    return weight.node.op is transpose and weight.node.inputs[0] in (_changing.get() or ())


def _storage_order(weight: Value) -> Sequence[int]:
    if weight.node.op is not transpose:
        return [*range(weight.ndim)]
    return inverse_permutation(permutation(weight.node.attrs["axes"], weight.ndim))


def _depth_axes(weight: Value) -> list[int]:
    """Those of the taps and of the inputs, in the order of storage."""
    return [axis for axis in _storage_order(weight) if axis != weight.ndim - 1]


def _as_matrix(data: Value, row_axes: int) -> Value:
    return reshape_to(data, (math.prod(data.shape[:row_axes]), math.prod(data.shape[row_axes:])))


def _within_patches(patches: Value, order: Sequence[int]) -> Value:
    rank = len(order)  # of the positions, with the batch, and also of a patch
    return transpose(patches, [*range(rank), *(rank + axis for axis in order)])


def _patches(data: Value, weight: Value, specs: Sequence[WindowSpec], counts: Ints) -> Value:
    windows = slid(contiguous(covered(data, specs, counts)), specs)
    return _as_matrix(contiguous(_within_patches(windows, _depth_axes(weight))), data.ndim - 1)


def _outputs_first(weight: Value) -> Value:
    return transpose(weight, [weight.ndim - 1, *_depth_axes(weight)])


def forward(data: Value, weight: Value, specs: Sequence[WindowSpec], counts: Ints) -> Value:
    matrix = transpose(_as_matrix(_outputs_first(weight), 1))
    product = contract(_patches(data, weight, specs, counts), matrix)
    return reshape_to(product, (data.shape[0], *counts, weight.shape[-1]))


def weight_gradient(data: Value, weight: Value, g: Value, specs: Sequence[WindowSpec]) -> Value:
    depth, last = _depth_axes(weight), weight.ndim - 1
    patches, rows = _patches(data, weight, specs, g.shape[1:-1]), _as_matrix(g, last)
    if _storage_order(weight)[0] == last:
        order, product = [last, *depth], contract(transpose(rows), patches)
    else:
        order, product = [*depth, last], contract(transpose(patches), rows)
    return transpose(
        reshape_to(product, [weight.shape[axis] for axis in order]), inverse_permutation(order)
    )


def data_gradient(g: Value, weight: Value, specs: Sequence[WindowSpec], lengths: Ints) -> Value:
    depth, stored = _depth_axes(weight), _outputs_first(weight)
    product = contract(_as_matrix(g, g.ndim - 1), _as_matrix(stored, 1))
    patches = reshape_to(product, (*g.shape[:-1], *stored.shape[1:]))
    sizes, steps, dilations, before, _ = zip(*specs, strict=True)
    shape = g.shape[0], *map(WindowSpec.reach, specs, g.shape[1:-1]), weight.shape[-2]
    zeros, patches = full(shape, 0, g.dtype), _within_patches(patches, inverse_permutation(depth))
    sums = overlap_add(zeros, patches, 1, sizes, steps, dilations)
    return framed(sums, [-width for width in before], lengths)

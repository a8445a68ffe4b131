"""A convolution's gradients as one matmul each, on patches that are stored (im2col and col2im).

The arguments are those of `ir/ops/correlation.py`, which says when these beat its implicit GEMMs.
The patches take the order in which the weight is stored, so that nothing of its size is reordered.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.views import permutation, reshape_to, transpose
from symgrad.ir.ops.window_specs import WindowSpec, covered, framed, slid
from symgrad.ir.ops.windows import contiguous, overlap_add
from symgrad.ir.types import Ints

_is_allowed = ContextVar("is_allowed", default=False)
is_allowed = _is_allowed.get


@contextmanager
def allowed(flag: bool) -> Iterator[None]:
    """A block that says whether the back end that is compiling gains by stored patches."""
    token = _is_allowed.set(flag)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _storage_order(weight: Value) -> list[int]:
    if weight.node.op is not transpose:
        return [*range(weight.ndim)]
    return _inverse(permutation(weight.node.attrs["axes"], weight.ndim))


def _depth_axes(weight: Value) -> list[int]:
    """Those of the taps and of the inputs, in the order of storage."""
    return [axis for axis in _storage_order(weight) if axis != weight.ndim - 1]


def _as_matrix(data: Value, row_axes: int) -> Value:
    return reshape_to(data, (math.prod(data.shape[:row_axes]), math.prod(data.shape[row_axes:])))


def _within_patches(patches: Value, order: Sequence[int]) -> Value:
    rank = len(order)  # of the positions, with the batch, and also of a patch
    return transpose(patches, [*range(rank), *(rank + axis for axis in order)])


def weight_gradient(data: Value, weight: Value, g: Value, specs: Sequence[WindowSpec]) -> Value:
    depth, last = _depth_axes(weight), weight.ndim - 1
    windows = slid(contiguous(covered(data, specs, g.shape[1:-1])), specs)
    patches, rows = (
        _as_matrix(contiguous(_within_patches(windows, depth)), last),
        _as_matrix(g, last),
    )
    if _storage_order(weight)[0] == last:
        order, product = [last, *depth], contract(transpose(rows), patches)
    else:
        order, product = [*depth, last], contract(transpose(patches), rows)
    return transpose(reshape_to(product, [weight.shape[axis] for axis in order]), _inverse(order))


def data_gradient(g: Value, weight: Value, specs: Sequence[WindowSpec], lengths: Ints) -> Value:
    depth, last = _depth_axes(weight), weight.ndim - 1
    stored = transpose(weight, [last, *depth])
    product = contract(_as_matrix(g, last), _as_matrix(stored, 1))
    patches = reshape_to(product, (*g.shape[:-1], *stored.shape[1:]))
    sizes, steps, dilations, before, _ = zip(*specs, strict=True)
    shape = g.shape[0], *map(WindowSpec.reach, specs, g.shape[1:-1]), weight.shape[-2]
    zeros, patches = full(shape, 0, g.dtype), _within_patches(patches, _inverse(depth))
    sums = overlap_add(zeros, patches, 1, sizes, steps, dilations)
    return framed(sums, [-width for width in before], lengths)

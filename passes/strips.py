"""Rewrites a sum of zero-padded slices as one concatenation.

The gradient of a slice is a *strip* placed in zeros, so splitting a tensor leaves such sums:

    [a, 0, 0] + [0, b, 0]  ->  concatenate([a, b, 0])
    [a, 0, 0] + [c, 0, 0]  ->  concatenate([a + c, 0, 0])
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import broadcast, concatenate, place
from symgrad.ir.shape_rules import replaced
from symgrad.ir.sizes import is_symbolic, surely_at_most, typical

_MOST_STRIPS = 64  # each join copies the list of those before it

_Strip = tuple[int, Value]


def join_strips(node: Node) -> Value | None:
    """The concatenation that equals an `add` of disjoint or aligned strips on one axis, or None."""
    if any(x.shape != node.out.shape for x in node.inputs):
        return None
    left, right = map(_strips, node.inputs)
    if left is None or right is None or left[0] != right[0]:
        return None
    axis = left[0]
    if all(
        sum(x.shape[axis] for _, x in side[1]) == node.out.shape[axis] for side in (left, right)
    ):
        return None  # neither has any zeros
    strips = sorted(_added(left[1], right[1]), key=lambda strip: typical(strip[0]))
    if len(strips) > _MOST_STRIPS:
        return None
    pieces, end = [], 0
    for start, piece in [*strips, (node.out.shape[axis], None)]:
        if start != end:
            if not surely_at_most(end + 1 + is_symbolic(start - end), start):
                return None  # they overlap, or the gap may vanish
            gap = replaced(node.out.shape, axis, start - end)
            pieces.append(broadcast(constant(0, node.out.dtype), gap))
        if piece is not None:
            pieces.append(piece)
            end = start + piece.shape[axis]
    return concatenate(pieces, axis=axis)


def _added(left: list[_Strip], right: list[_Strip]) -> Iterator[_Strip]:
    """The strips of the sum. Two that cover the same positions become one."""
    unmatched = {(start, piece.shape): piece for start, piece in left}
    for start, piece in right:
        if (other := unmatched.pop((start, piece.shape), None)) is None:
            yield start, _plus_zero(piece)
        else:
            terms = _without_zero(other), _without_zero(piece)
            total = terms[0] + terms[1]
            yield start, total if terms == (other, piece) else _plus_zero(total)
    yield from ((start, _plus_zero(piece)) for (start, _), piece in unmatched.items())


def _strips(value: Value) -> tuple[int, list[_Strip]] | None:
    """Splits a zero-padded value into `(axis, [(start, nonzero piece), ...])`, or returns None."""
    node = value.node
    if node.op is concatenate:
        axis = node.attrs["axis"] % value.ndim
        starts = itertools.accumulate((x.shape[axis] for x in node.inputs), initial=0)
        return axis, [
            pair for pair in zip(starts, node.inputs, strict=False) if not _is_zero(pair[1])
        ]
    if node.op is place and _is_zero(node.inputs[0]) and set(node.attrs["steps"]) == {1}:
        piece = node.inputs[1]
        short = [axis for axis in range(value.ndim) if piece.shape[axis] != value.shape[axis]]
        if len(short) == 1:
            return short[0], [(node.attrs["starts"][short[0]], piece)]
    return None


def _is_zero(value: Value) -> bool:
    """Whether `value` is the scalar constant +0, or a broadcast of it."""
    node = value.node.inputs[0].node if value.node.op is broadcast else value.node
    if node.op is not constant or node.out.ndim:
        return False
    return not node.attrs["array"] and not np.signbit(node.attrs["array"])


def _plus_zero(piece: Value) -> Value:
    """Adds +0 to a float piece, once, because the original sum would have turned -0 into +0."""
    already_added = _without_zero(piece) is not piece
    return piece if already_added or not piece.dtype.is_float else piece + 0


def _without_zero(piece: Value) -> Value:
    inputs = piece.node.inputs
    is_sum = piece.node.op is add and _is_zero(inputs[1]) and inputs[0].shape == piece.shape
    return inputs[0] if is_sum else piece

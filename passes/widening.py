"""Recognises an array that is *widened* from narrower storage by a few cheap operators.

Such as `cast(w, "float32")` or `cast(q, "float32") * scale`. A reader that repeats those operators
on just the elements that it reads takes the stored bytes alone, and the wide array never exists.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.views import broadcast, reshape_to, slice_, transpose
from symgrad.ir.primitives import Elementwise
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.ir.types import Ints, TensorType

VIEWS = (reshape_to, transpose, broadcast, slice_)
_MOST_OPERATORS = 10  # with a product and its sum, these still share one loop body
_SHORTEST_BLOCK = 8  # a shorter one would not fill a vector

Move = Callable[[Value], Value]


class Widening(NamedTuple):
    value: Value
    operators: frozenset[Node]
    """The elementwise nodes that lead from the stored arrays to `value`, with views among them."""

    def rebuilt(self, move: Move) -> Value:
        """The same operators on `move(x)`, for each stored array `x`, viewed in `value`'s shape.

        That equals `move(value)`, if `move` only picks or repeats elements.
        """
        return self._rebuilt(self.value, move)

    def _rebuilt(self, value: Value, move: Move) -> Value:
        node = value.node
        if under_views(value).node not in self.operators:
            return move(value)
        if node.op in VIEWS:
            return self._rebuilt(node.inputs[0], lambda x: move(_same_view(node, x)))
        operands = (
            self._rebuilt(x, lambda y: move(repeated(y, value.shape))) if x.ndim else x
            for x in node.inputs
        )
        return node.op(*operands, **node.attrs)

    def blocked(self, shape: Ints) -> list[Ints]:
        """Splits each axis of `shape`, a reshape of the value, at the blocks that share a scale.

        One stride cannot walk an axis along which each scale repeats for a block. Two can.
        """
        repeats: list[Ints] = []

        def note(stored: Value) -> Value:
            if (source := _before_reshapes(stored)).node.op is broadcast:
                repeats.append(source.shape)
            return stored

        self.rebuilt(note)
        if is_symbolic([shape, repeats]):
            return [(length,) for length in shape]
        cuts = sorted({cut for lengths in repeats for cut in _spans(lengths)})
        return [_split(*pair, cuts) for pair in zip(shape, _spans(shape), strict=True)]


def widening_of(value: Value) -> Widening | None:
    """How `value` is widened, or None if to repeat its operators would read no fewer bytes."""
    if not isinstance(under_views(value).node.op, Elementwise):
        return None
    budget = iter(range(_MOST_OPERATORS))
    _, operators = _cheapest(value, budget)
    widens = any(n.op is cast and n.inputs[0].dtype.bits < n.out.dtype.bits for n in operators)
    return Widening(value, frozenset(operators)) if widens else None


def gather_before_widening(node: Node) -> Value | None:
    """Rewrites `gather(widen(table))` to `widen(gather(table))`, so only those rows are widened."""
    (data, positions), axis = node.inputs, node.attrs["axis"]
    if (widening := widening_of(data)) is None:
        return None
    blocks = widening.blocked(data.shape)
    blocks[axis] = (data.shape[axis],)
    shape = [length for block in blocks for length in block]
    spread = [
        length
        for own, block in zip(positions.shape, blocks, strict=True)
        for length in ((own,) if len(block) == 1 else (1,) * len(block) if own == 1 else block)
    ]
    positions, axis = reshaped(positions, spread), sum(map(len, blocks[:axis]))
    picked = widening.rebuilt(lambda stored: gather(reshaped(stored, shape), positions, axis))
    return reshaped(picked, node.out.shape)


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    """Skips earlier reshapes, since one that merges axes may need a copy."""
    source = _before_reshapes(value)
    return source if source.shape == tuple(shape) else reshape_to(source, shape)


def repeated(value: Value, shape: Ints) -> Value:
    return value if value.shape == shape else broadcast(value, shape)


def _cheapest(value: Value, budget: Iterator[int]) -> tuple[int, list[Node]]:
    """The fewest bytes from which `value` can be computed, and the operators that do so."""
    value = under_views(value)
    node, size = value.node, typical(value.size)
    stored: tuple[int, list[Node]] = size * value.dtype.itemsize, []
    is_cheap = isinstance(node.op, Elementwise) and node.op.cost == 1 and not node.op.failure
    if not is_cheap or not value.ndim or next(budget, None) is None:
        return stored
    nbytes, operators = 0, [node]
    for x in node.inputs:
        elements = typical(under_views(x).size)
        part = _cheapest(x, budget) if elements >= size else (elements * x.dtype.itemsize, [])
        nbytes, operators = nbytes + part[0], operators + part[1]
    return (nbytes, operators) if nbytes < stored[0] else stored


def under_views(value: Value) -> Value:
    while value.node.op in VIEWS:
        value = value.node.inputs[0]
    return value


def _before_reshapes(value: Value) -> Value:
    while value.node.op is reshape_to:
        value = value.node.inputs[0]
    return value


def _same_view(view: Node, data: Value) -> Value:
    if view.op is reshape_to:
        return reshaped(data, view.out.shape)
    return view.clone([data], [TensorType(view.out.shape, data.dtype)]).out


def _spans(shape: Ints) -> list[int]:
    """How many elements one step along each axis passes over."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _split(length: int, span: int, cuts: Sequence[int]) -> Ints:
    """The factors of an axis's length, given the spans at which new axes are to start."""
    spans = [span, *(cut for cut in cuts if span < cut < span * length), span * length]
    pairs = [*itertools.pairwise(spans)]
    if len(pairs) == 1 or any(b % a for a, b in pairs) or spans[1] < _SHORTEST_BLOCK:
        return (length,)
    return tuple(b // a for a, b in reversed(pairs))

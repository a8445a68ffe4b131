"""Stencil fusion: inlines joins, and cheap arithmetic, into the loops that read them shifted.

A roll, a padding or a slice assignment is a *join*: a copy of its pieces into a new array. Where
one piece is nearly all of it, its readers choose among the pieces instead, by position:

    t = c * u                                 ->  r = where(i < 1, c * u[i + n - 1], c * u[i - 1])
    r = concatenate(t[-1:], t[:-1])

Each `u[i + k]` is a `padded_slice`, and so is the test, of an array of `True`. Those are views.
What is left is elementwise over one shape, so it fuses into one loop, and a back end drops the
tests from that loop's interior. Each element goes through the same operations as before.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import (
    broadcast,
    concatenate,
    offsets_of,
    padded_slice,
    place,
    slice_,
)
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Assembly, Control, Elementwise, Primitive, Reduction
from symgrad.ir.sizes import surely_at_most, typical
from symgrad.ir.types import Ints, TensorType

_FEWEST_ELEMENTS = 128  # a smaller array is mostly edge
_NEARLY_ALL = 0.75  # of each axis
_MOST_PIECES = 10  # that one element is chosen from; a longer run of writes is better in place
_STORING_WORK = 32  # additions that take as long as storing a value and loading it again
_MOST_WORK = 1 << 20  # shared operands count once for each path, so work can grow exponentially
_EDGE_SHARE = 0.25  # of a value's work, for a copy that runs only at the edges


class _Window(NamedTuple):
    """A loop over `shape` reads an array from `starts` on. It ignores what overhangs the edges."""

    starts: Ints
    shape: Ints

    def moved(self, distances: Sequence[int]) -> _Window:
        return _Window(tuple(map(operator.add, self.starts, distances)), self.shape)

    def lies_in(self, shape: Ints) -> bool:
        return all(
            surely_at_most(0, start) and surely_at_most(start + count, length)
            for start, count, length in zip(*self, shape, strict=True)
        )

    def misses(self, shape: Ints) -> bool:
        return any(
            surely_at_most(length, start) or surely_at_most(start + count, 0)
            for start, count, length in zip(*self, shape, strict=True)
        )

    def is_centred_in(self, shape: Ints) -> bool:
        return all(
            count == 1 or typical(-start) <= typical(count) // 2 < typical(length - start)
            for start, count, length in zip(*self, shape, strict=True)
        )


def _whole(value: Value) -> _Window:
    return _Window((0,) * value.ndim, value.shape)


def _fills(part: Ints, shape: Ints) -> bool:
    return all(typical(a) >= _NEARLY_ALL * typical(b) for a, b in zip(part, shape, strict=True))


def _is_shift(node: Node) -> bool:
    return node.op is slice_ and set(node.attrs["steps"]) == {1}


def _pieces(node: Node) -> list[tuple[Value, Ints]]:
    """A join's pieces with their starts, each over those before it. Other nodes have none."""
    origin = (0,) * node.out.ndim
    if node.op is place and set(node.attrs["steps"]) == {1}:
        return [*zip(node.inputs, (origin, node.attrs["starts"]), strict=True)]
    if node.op is not concatenate:
        return []
    axis = node.attrs["axis"] % node.out.ndim
    starts = ((*origin[:axis], at, *origin[axis + 1 :]) for at in offsets_of(node.inputs, axis))
    return sorted(zip(node.inputs, starts, strict=True), key=lambda pair: typical(pair[0].size))


def _main_piece(node: Node) -> Value | None:
    """The piece that is nearly all of a join, if the others show only near its edges."""
    for piece, starts in reversed(_pieces(node)):
        if _fills(piece.shape, node.out.shape):
            return piece
        if not any(map(_is_near_an_end, starts, piece.shape, node.out.shape)):
            break
    return None


def _is_near_an_end(start: int, count: int, length: int) -> bool:
    reach = min(typical(start + count), typical(length - start))
    return reach <= (1 - _NEARLY_ALL) * typical(length)


def _visible_pieces(join: Node, window: _Window) -> list[tuple[Value, _Window]]:
    """Those that may show in a window, each with that window in its own coordinates."""
    pieces = [(x, window.moved([-at for at in starts])) for x, starts in _pieces(join) if x.size]
    seen = [(x, part) for x, part in pieces if not part.misses(x.shape)] or pieces[:1]
    covering = (at for at, (x, part) in enumerate(seen) if part.lies_in(x.shape))
    return seen[max(covering, default=0) :]


def _is_large_loop(node: Node) -> bool:
    is_loop = isinstance(node.op, Elementwise | Reduction)
    return is_loop and max(typical(x.size) for x in node.inputs) >= _FEWEST_ELEMENTS


class _Facts(NamedTuple):
    """What it takes to inline a value, along with all that it is made from."""

    work: float = 1
    pieces: int = 1
    is_computed: bool = False
    """Whether most of it comes from arithmetic that nothing else needs in memory."""
    can_fail: bool = False


class _Choice:
    """Decides, from the results backwards, which values to inline and through which windows."""

    def __init__(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        self.inlined: set[Value] = set()
        self.windows: defaultdict[Value, dict[_Window, bool]] = defaultdict(dict)
        """Where each value is evaluated, and whether the middle of that loop needs it."""
        self._uses = Counter([*results, *(x for node in nodes for x in node.inputs)])
        self._stored = set(results)
        self._opaque_reads = {
            x
            for node in nodes
            if not (isinstance(node.op, Elementwise | Reduction | Assembly) or _is_shift(node))
            for x in node.inputs
        }
        self._facts: defaultdict[Value, _Facts] = defaultdict(_Facts)
        for node in nodes:
            self._facts |= dict.fromkeys(node.outputs, self._facts_of(node))
        for node in reversed(nodes):
            self._decide(node)

    def _facts_of(self, node: Node) -> _Facts:
        op, facts = node.op, self._facts
        assert isinstance(op, Primitive)
        can_fail = bool(op.failure) or isinstance(op, Control)
        found = _Facts(can_fail=can_fail or any(facts[x].can_fail for x in node.inputs))
        if node.out in self._stored or node.out in self._opaque_reads:
            return found
        if isinstance(op, Elementwise) and not op.failure:
            operands = (x for x in dict.fromkeys(node.inputs) if x.size != 1)
            work = sum(facts[x].work if x.shape == node.out.shape else 1 for x in operands)
            return found._replace(work=min(op.cost + work, _MOST_WORK), is_computed=True)
        if _is_shift(node):
            return facts[node.inputs[0]]
        return self._joined(node)._replace(can_fail=found.can_fail)

    def _joined(self, node: Node) -> _Facts:
        if (main := _main_piece(node)) is None:
            return _Facts()
        work, pieces, is_computed, _ = self._facts[main]
        is_shared_base = node.op is place and main is node.inputs[0] and self._uses[main] > 1
        return _Facts(work + 1, pieces + len(node.inputs) - 1, is_computed and not is_shared_base)

    def _decide(self, node: Node) -> None:
        is_stored = not self._stored.isdisjoint(node.outputs)
        if not is_stored and not any(map(self.windows.get, node.outputs)):
            return  # a piece that no window sees
        value = node.out
        if not is_stored and self._is_worth_inlining(node):
            self.inlined.add(value)
        elif _is_large_loop(node) or self._is_worth_dissolving(node):
            self.windows[value] = {_whole(value): True}
        else:
            self.windows.pop(value, None)
            self._stored.update(node.inputs)
            return
        for window, is_central in self.windows[value].items():
            for x, part in _operands(node, window):
                if part is None:
                    self._stored.add(x)
                else:
                    is_needed = is_central and part.is_centred_in(x.shape)
                    self.windows[x][part] = self.windows[x].get(part, False) or is_needed

    def _is_worth_inlining(self, node: Node) -> bool:
        if _is_shift(node):
            return True
        if not (self._is_simple_join(node) or isinstance(node.op, Elementwise)):
            return False
        shape, windows = node.out.shape, self.windows[node.out]
        if getattr(node.op, "failure", None) or not all(_fills(w.shape, shape) for w in windows):
            return False
        central = sum(windows.values())
        more = max(central - 1, 0) + _EDGE_SHARE * (len(windows) - central)
        return more * self._facts[node.out].work <= _STORING_WORK

    def _is_worth_dissolving(self, node: Node) -> bool:
        """Whether a join that must be stored is better written by the loop that computes it."""
        if not isinstance(node.op, Assembly) or node.out in self._opaque_reads:
            return False
        is_large = typical(node.out.size) >= _FEWEST_ELEMENTS
        return is_large and self._joined(node).is_computed and self._is_simple_join(node)

    def _is_simple_join(self, node: Node) -> bool:
        if _main_piece(node) is None or self._joined(node).pieces > _MOST_PIECES:
            return False
        # A piece that no window sees would be dropped, and its errors with it.
        windows = self.windows[node.out] or [_whole(node.out)]
        seen = {x for window in windows for x, _ in _visible_pieces(node, window)}
        return not any(self._facts[x].can_fail for x in node.inputs if x not in seen)


def _operands(node: Node, window: _Window) -> Sequence[tuple[Value, _Window | None]]:
    """The operands behind a window on a result. One that is broadcast has no window."""
    if _is_shift(node):
        return [(node.inputs[0], window.moved(node.attrs["starts"]))]
    if isinstance(node.op, Assembly):
        return _visible_pieces(node, window)
    if isinstance(node.op, Reduction):
        return [(x, _whole(x)) for x in node.inputs]
    return [(x, window if x.shape == node.out.shape else None) for x in node.inputs]


def _is_part_of_a_stencil(node: Node) -> bool:
    if _is_shift(node):
        return _fills(node.out.shape, node.inputs[0].shape)
    return isinstance(node.op, Assembly) and _main_piece(node) is not None


def inline_shifts(results: Sequence[Value]) -> list[Value]:
    nodes = toposort(results)
    if not any(map(_is_part_of_a_stencil, nodes)):
        return list(results)
    choice = _Choice(nodes, results)
    whole: dict[Value, Value] = {}
    windowed: dict[tuple[Value, _Window], Value] = {}

    def read(value: Value, window: _Window) -> Value:
        return _view(whole[value], window) if value in whole else windowed[value, window]

    def evaluated(node: Node, window: _Window) -> Value:
        operands = _operands(node, window)
        if _is_shift(node):
            return read(node.inputs[0], window.moved(node.attrs["starts"]))
        if isinstance(node.op, Assembly):
            (first, part), *rest = _visible_pieces(node, window)
            chosen = read(first, part)
            for piece, part in rest:
                inside = padded_slice(broadcast(constant(True, DType.bool), piece.shape), *part)
                chosen = where(inside, read(piece, part), chosen)
            return chosen
        if window == _whole(node.out):
            return node.with_inputs([read(x, w) if w else whole[x] for x, w in operands]).out
        inputs = [read(x, window) for x in node.inputs]
        return node.clone(inputs, [TensorType(window.shape, node.out.dtype)]).out

    for node in nodes:
        windows = choice.windows.get(node.out)
        if windows and not (_is_shift(node) and node.inputs[0] in whole):
            with inheriting(node.name, node.origin):
                windowed |= {(node.out, window): evaluated(node, window) for window in windows}
            if node.out not in choice.inlined:
                whole[node.out] = windowed[node.out, _whole(node.out)]
        elif all(x in whole for x in node.inputs):
            rebuilt = node.with_inputs([whole[x] for x in node.inputs])
            whole |= zip(node.outputs, rebuilt.outputs, strict=True)
    return [whole[value] for value in results]


def _view(value: Value, window: _Window) -> Value:
    """A window on a value that is in memory. Along an axis that repeats, nothing overhangs."""
    if window == _whole(value):
        return value
    if value.node.op is broadcast:
        (value,) = value.node.inputs
    shape = ((1,) * len(window.shape) + value.shape)[value.ndim :]
    starts = tuple(0 if n == 1 else at for n, at in zip(shape, window.starts, strict=True))
    spread = tuple(count if n == 1 else n for n, count in zip(shape, window.shape, strict=True))
    repeated = value if value.shape == spread else broadcast(value, spread)
    return padded_slice(repeated, starts, window.shape)

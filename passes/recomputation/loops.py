"""Checkpoints long loops: keeps the carries of every few iterations, and recomputes the rest.

    history = loop(F, n)             starts = loop(loop(F, c), n / c)
    loop(B, history), reversed  ->   loop(loop(B, loop(F, c, start)), starts), reversed

Chunks of about sqrt(n) iterations need the least memory, for one more run of `F`. Each further
level splits the chunks again, so that memory goes as the cube root, and so on.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.body import Body, at_every_depth, placeholder
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.origin import inheriting
from symgrad.ir.types import TensorType
from symgrad.passes.prune import prune_control_flow


def checkpoint_loops(results: Sequence[Value], levels: int) -> list[Value]:
    """Splits each loop that records a long history into so many levels of loops."""
    on_graph = functools.partial(_checkpointed, levels=levels)
    return prune_control_flow(at_every_depth(on_graph)(results))


def _checkpointed(results: Sequence[Value], levels: int) -> Sequence[Value]:
    done = set[Body]()  # the bodies of the loops that are split, or too short for that
    while levels > 1:
        pairs = (pair for pair in _pairs(results) if pair.forward.attrs["bodies"][0] not in done)
        if (pair := next(pairs, None)) is None:
            break
        done.add(pair.forward.attrs["bodies"][0])
        if chunk := pair.chunk_length(levels):
            results = _Rewriter(pair, chunk, levels, done).applied_to(results)
    return results


class _Pair(NamedTuple):
    """Two loops in opposite directions. Only the second reads the first one's stacks `history`."""

    forward: Node
    backward: Node
    history: list[Value]

    @property
    def history_bytes(self) -> int:
        return sum(stack.nbytes for stack in self.history)

    def chunk_length(self, levels: int) -> int | None:
        """The length that gives each level the same memory, or `None` if that saves little."""
        length = self.forward.attrs["length"]
        state = max(sum(carry.nbytes for carry in _parts(self.forward).carries), 1)
        ideal = min((self.history_bytes / state) ** (1 / levels), length)
        near = range(max(int(ideal * 0.8), 1), min(int(ideal * 1.25) + 1, length) + 1)
        # A remainder costs memory, and code of its own.
        chunk = length // min(near, key=lambda count: (length % count, abs(count - ideal)))
        needed = length // chunk * state + (chunk + length % chunk) * self.history_bytes / length
        return chunk if 2 * needed <= self.history_bytes else None


class _Parts(NamedTuple):
    carries: Sequence[Value]
    stacks: Sequence[Value]
    fixed: Sequence[Value]


def _parts(node: Node) -> _Parts:
    first, last = node.attrs["carries"], node.attrs["carries"] + node.attrs["scanned"]
    return _Parts(node.inputs[:first], node.inputs[first:last], node.inputs[last:])


def _pairs(results: Sequence[Value]) -> Iterator[_Pair]:
    nodes = toposort(results)
    uses = Counter([*results, *(value for node in nodes for value in node.inputs)])
    loops = [node for node in nodes if node.op is loop and node.attrs["length"]]
    for forward, backward in itertools.combinations(loops, 2):
        if forward.attrs["reverse"] != backward.attrs["reverse"]:
            read = Counter(_parts(backward).stacks)
            stacks = forward.outputs[forward.attrs["carries"] :]
            if history := [stack for stack in stacks if 0 < read[stack] == uses[stack]]:
                yield _Pair(forward, backward, history)


def _run(node: Node, parts: _Parts, length: int) -> Sequence[Value]:
    """So many iterations of a loop, on other operands."""
    operands = (*parts.carries, *parts.stacks, *parts.fixed)
    attrs = {**node.attrs, "length": length}
    return loop.node(operands, node.roles, attrs, node.name, node.origin).outputs


class _Rewriter:
    """The rows are `count` whole chunks and then a remainder, whose history is simply kept."""

    def __init__(self, pair: _Pair, chunk: int, levels: int, done: set[Body]) -> None:
        self._pair, self._chunk, self._levels, self._done = pair, chunk, levels, done
        self._count, self._rest = divmod(pair.forward.attrs["length"], chunk)

    def applied_to(self, results: Sequence[Value]) -> list[Value]:
        def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node not in (self._pair.forward, self._pair.backward):
                return node.with_inputs(inputs).outputs
            rewrite = self._forward if node is self._pair.forward else self._backward
            with inheriting(node.name, node.origin):
                return rewrite(node.with_inputs(inputs))

        return transform(results, visit)

    def _chunks(self, stack: Value) -> Value:
        whole = slice_axis(stack, 0, 0, self._count * self._chunk) if self._rest else stack
        return reshape_to(whole, (self._count, self._chunk, *stack.shape[1:]))

    def _remainder(self, stack: Value) -> Value:
        return slice_axis(stack, 0, self._count * self._chunk, self._rest)

    def _in_two_parts(
        self, node: Node, body: Body, stacks: Sequence[Value], fixed: Sequence[Value], last: _Parts
    ) -> tuple[list[Value], Sequence[Value], Sequence[Value]]:
        """Runs `body` on each chunk and the loop `node` on the remainder, in that loop's direction.

        Returns the equivalents of its outputs, and then the outputs of those two loops.
        """
        carries, reverse = node.attrs["carries"], node.attrs["reverse"]
        state = last.carries
        tail: Sequence[Value] = ()
        if self._rest and reverse:
            state = (tail := _run(node, last, self._rest))[:carries]
        counts = {"carries": carries, "scanned": len(stacks), "length": self._count}
        main = loop.outputs(*state, *stacks, *fixed, bodies=(body,), reverse=reverse, **counts)
        self._done.add(body)
        state = main[:carries]
        if self._rest and not reverse:
            state = (tail := _run(node, last._replace(carries=state), self._rest))[:carries]
        outputs = [*state]
        for at, like in enumerate(node.outputs[carries:], carries):
            whole = reshape_to(main[at], (self._count * self._chunk, *like.shape[1:]))
            outputs.append(concatenate([whole, tail[at]], axis=0) if tail else whole)
        return outputs, main, tail

    def _forward(self, node: Node) -> Sequence[Value]:
        self._own = carries, stacks, fixed = _parts(node)
        inner = self._inner(carries, stacks, fixed)
        results = (*_run(node, inner, self._chunk), *inner.carries)
        body = Body((*itertools.chain(*inner),), results)
        last = _Parts(carries, [*map(self._remainder, stacks)] if self._rest else (), fixed)
        outputs, main, self._tail = self._in_two_parts(
            node, body, [*map(self._chunks, stacks)], fixed, last
        )
        self._starts = main[len(node.outputs) :]
        return outputs

    def _backward(self, node: Node) -> Sequence[Value]:
        carries, stacks, fixed = _parts(node)
        sources = _parts(self._pair.backward).stacks
        recorded = {at: x.index for at, x in enumerate(sources) if x in set(self._pair.history)}
        others = {at: stack for at, stack in enumerate(stacks) if at not in recorded}

        def rows(history: Sequence[Value], given: Mapping[int, Value]) -> list[Value]:
            return [history[recorded[i]] if i in recorded else given[i] for i in range(len(stacks))]

        again, inner = self._inner(*self._own), self._inner(carries, [*others.values()], fixed)
        history = _run(self._pair.forward, again, self._chunk)
        own = inner._replace(stacks=rows(history, dict(zip(others, inner.stacks, strict=True))))
        results = prune_control_flow(_run(node, own, self._chunk))
        parameters = (
            inner.carries,
            again.carries,
            again.stacks,
            inner.stacks,
            again.fixed,
            inner.fixed,
        )
        body = Body((*itertools.chain(*parameters),), (*_checkpointed(results, self._levels - 1),))
        chunked = [*self._starts, *map(self._chunks, (*self._own.stacks, *others.values()))]
        remainders = {at: self._remainder(stack) for at, stack in others.items() if self._rest}
        last = _Parts(carries, rows(self._tail, remainders) if self._rest else (), fixed)
        return self._in_two_parts(node, body, chunked, [*self._own.fixed, *fixed], last)[0]

    def _inner(
        self, carries: Sequence[Value], stacks: Sequence[Value], fixed: Sequence[Value]
    ) -> _Parts:
        """What one chunk sees of a loop's operands."""
        rows = [TensorType((self._chunk, *stack.shape[1:]), stack.dtype) for stack in stacks]
        types = [value.type for value in carries], rows, [value.type for value in fixed]
        return _Parts(*([*map(placeholder, group)] for group in types))

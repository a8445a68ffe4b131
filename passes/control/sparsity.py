"""Sparsity detection and colouring, by which a few passes find a whole sparse Jacobian.

Seeds that reach no result in common get one *colour*, and so share a pass (Curtis, Powell and
Reid). Each element of that pass meets at most one of its 1s, and so goes through the very
operations that a unit vector would give it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.evaluate import Evaluator
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.indirect import scatter_key
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.primitives import (
    Assembly,
    Contraction,
    Elementwise,
    Gather,
    Reduction,
    Scatter,
    View,
)
from symgrad.ir.sizes import is_symbolic

_SEEDS_PER_COLOUR = 8  # with fewer, to scatter the entries costs what the passes save
_MOST_BYTES = 1 << 27  # of all patterns together
_WORD = np.dtype("<u8")


class Entries(NamedTuple):
    """Pairs of a seed and an element of a result that depends on it, as flat positions."""

    seeds: Array
    elements: Array


class Colouring(NamedTuple):
    colours: Array
    """That of each seed, from 1 on."""
    entries: list[Entries]
    """Those of each result."""


class _Dense(Exception):
    """The pattern is too dense to gain from, or is not known until run time."""


def colour(
    seeds: Sequence[Value], results: Sequence[Value], others: Sequence[Value]
) -> Colouring | None:
    """Colours the elements of `seeds`, given primitives from them and `others` to `results`."""
    count = sum(seed.size for seed in seeds)
    try:
        patterns = _Patterns(seeds, count)
        for node in toposort(results, {*seeds, *others}):
            patterns.propagate(node)
        entries = [patterns.entries(result) for result in results]
        return Colouring(_greedy(entries, [y.size for y in results], count), entries)
    except _Dense:
        return None


class _Patterns:
    """For each element of a value, the seeds that it depends on, as bits along one more axis.

    A pattern broadcasts to its value's shape.
    """

    def __init__(self, seeds: Sequence[Value], count: int) -> None:
        self._words, self._most_seeds = -(-count // 64), count // _SEEDS_PER_COLOUR
        self._spare_bytes = _MOST_BYTES
        self._reserve(count)
        at, units = np.arange(count), np.zeros((count, self._words), _WORD)
        units[at, at // 64] = 1 << (at % 64).astype(_WORD)
        parts = np.split(units, np.cumsum([seed.size for seed in seeds])[:-1])
        self._found = {
            x: bits.reshape(*x.shape, self._words) for x, bits in zip(seeds, parts, strict=True)
        }

    def propagate(self, node: Node) -> None:
        if not any(x in self._found for x in node.inputs):
            return
        if is_symbolic([node.attrs, *(x.shape for x in (*node.inputs, *node.outputs))]):
            raise _Dense
        self._reserve(max(x.size for x in (*node.inputs, *node.outputs)))
        self._found[node.out] = self._of_result(node)

    def entries(self, value: Value) -> Entries:
        if is_symbolic(value.shape):
            raise _Dense
        words = self._sparse(self._whole(value)).reshape(value.size, self._words)
        elements, word = np.nonzero(words)
        bits = np.unpackbits(words[elements, word][:, None].view(np.uint8), 1, bitorder="little")
        pair, bit = np.nonzero(bits)
        return Entries(word[pair] * 64 + bit, elements[pair])

    def _of_result(self, node: Node) -> Array:
        op, (first, *rest) = node.op, node.inputs
        if isinstance(op, Elementwise):
            operands = (self._found[x] for x in node.inputs if x in self._found)
            return functools.reduce(np.bitwise_or, operands)
        if isinstance(op, View | Gather):
            return self._rearranged(node, [first], [*map(_known, rest)])
        if isinstance(op, Assembly):
            return self._rearranged(node, node.inputs, [])
        if isinstance(op, Reduction):
            lengths = enumerate(node.out.shape)
            return self._joined(self._whole(first), *(axis for axis, n in lengths if n == 1))
        if isinstance(op, Contraction):
            rows = self._joined(self._whole(first), first.ndim - 1)
            columns = self._joined(self._whole(rest[0]), first.ndim - 2)
            return self._joined(rows | columns, *node.attrs.get("axes", ()))
        if isinstance(op, Scatter) and op.targets is None:
            (positions, updates), bits = rest, self._whole(first).copy()
            key = scatter_key(bits[..., 0], _known(positions), node.attrs["axis"] % first.ndim)
            np.bitwise_or.at(bits, key, self._whole(updates))
            return bits
        raise _Dense

    def _rearranged(self, node: Node, data: Sequence[Value], positions: Sequence[Array]) -> Array:
        """Runs a node that only moves elements, on their numbers. Padding gets the number 0."""
        rows, numbers = [np.zeros((1, self._words), _WORD)], []
        for x in data:
            numbers.append(sum(map(len, rows)) + np.arange(x.size).reshape(x.shape))
            rows.append(self._whole(x).reshape(x.size, self._words))
        (moved,) = node.op.invoke(node, [*numbers, *positions])
        bits: Array = np.take(np.concatenate(rows), moved, axis=0)
        return bits

    def _whole(self, value: Value) -> Array:
        bits = self._found.get(value, _WORD.type(0))
        return np.broadcast_to(bits, (*value.shape, self._words))

    def _joined(self, bits: Array, *axes: int) -> Array:
        return self._sparse(np.bitwise_or.reduce(bits, axes, keepdims=True))

    def _sparse(self, bits: Array) -> Array:
        """Gives up on an element whose seeds alone need too many colours."""
        if np.bitwise_count(bits).sum(-1).max(initial=0) > self._most_seeds:
            raise _Dense
        return bits

    def _reserve(self, elements: int) -> None:
        self._spare_bytes -= elements * self._words * _WORD.itemsize
        if self._spare_bytes < 0:
            raise _Dense


def _known(positions: Value) -> Array:
    """Evaluates what follows from constants alone."""
    for node in toposort([positions]):
        is_plain = isinstance(node.op, Elementwise | View | Assembly | Gather)
        if not (is_plain or node.op in (constant, iota)) or is_symbolic(node.attrs):
            raise _Dense
    try:
        return Evaluator([], [positions])()[0]
    except (IndexError, ValueError):  # which the call will raise
        raise _Dense from None


def _greedy(entries: Sequence[Entries], sizes: Sequence[int], count: int) -> Array:
    """Gives each seed in turn the first colour that none of its elements has met."""
    starts = np.cumsum([0, *sizes])
    seeds = np.concatenate([x.seeds for x in entries])
    elements = np.concatenate([x.elements + at for x, at in zip(entries, starts, strict=False)])
    ends = np.cumsum(np.bincount(seeds, minlength=count))
    met = np.ones(starts[-1], object)  # sets of colours, as bits; 0 is not to be given out
    colours = np.zeros(count, np.int64)
    for seed, reached in enumerate(np.split(elements[np.argsort(seeds)], ends[:-1])):
        taken = np.bitwise_or.reduce(met[reached], initial=1)
        first_free = ~taken & (taken + 1)
        met[reached] |= first_free
        colours[seed] = first_free.bit_length() - 1
        if colours[seed] > count // _SEEDS_PER_COLOUR:
            raise _Dense
    return colours

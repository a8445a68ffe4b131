"""Emits a nest that sums products, with a block of results in registers and fused multiply-adds.

Every result gets its terms in one order, wherever it lies in a block or a tile.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from symgrad.compiler.cpu.blocking import Blocking, Scaled, terms_of
from symgrad.compiler.cpu.microkernel import CACHE_LINE_BYTES
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.kernel.loops import Apply, Axis, Load, Nest, Number, Scalar, varying_along
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.builder import Variable
from symgrad.compiler.llvm.values import SCALAR, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import LONGEST, most

_LONGEST_CHAIN = 512  # terms added in sequence, as in the matrix kernel
_UNROLLED = 40  # multiply-adds of one register, up to which the innermost loop is unrolled


def emit_product(nest: Nest, blocking: Blocking, scope: Scope) -> None:
    _Emitter(nest, blocking, scope).emit()


class _Span(NamedTuple):
    """The positions from `start` up to `stop` along a reduction axis, in at most `steps` steps."""

    axis: Axis
    start: Reg | int
    stop: Reg | int
    steps: int


class _Emitter:
    def __init__(self, nest: Nest, blocking: Blocking, scope: Scope) -> None:
        self._nest, self._blocking = nest, blocking
        self._scope, self._builder = scope, scope.builder
        self._vector, self._lanes = blocking.vector, blocking.lanes
        self._mask: Reg | None = None
        self._copies = [*itertools.product(*map(range, blocking.jammed.values()))]
        """The results of a block, as offsets along the jammed axes."""
        self._positions: dict[Axis, list[Reg]] = {}
        self._varying = [varying_along(nest, axis) for axis in blocking.jammed]
        self._totals: list[list[Variable]] = []
        """For each copy, one for each of the nest's reductions."""
        self._terms = terms_of(nest)
        self._line = CACHE_LINE_BYTES // blocking.stream.dtype.itemsize
        self._starts_line = True
        """False for an unrolled step whose part of the stream an earlier one has prefetched."""
        self._deferred: Mapping[Scalar, Scaled] = {}

    def emit(self) -> None:
        axes, chunk, variables = self._nest.axes, self._blocking.chunk, self._scope.variables
        spans = [self._whole(axis) for axis in axes if axis.is_reduction]
        builder = self._builder
        adds = builder.constant(False, DType.bool)
        with ExitStack() as loops:
            if chunk:
                *outer, (last, _, extent, steps) = spans
                for axis, start, stop, _ in outer:
                    variables[axis.name] = loops.enter_context(builder.loop(start, stop))
                    adds |= variables[axis.name].ne(0)
                if steps > chunk:
                    # Chunks add up in sequence, so a very long sum takes longer ones.
                    terms = functools.reduce(operator.mul, (builder.index(x.stop) for x in spans))
                    length = (terms // _LONGEST_CHAIN).max(chunk)
                    first = loops.enter_context(builder.loop(0, extent, length))
                    longest = max(math.prod(span.steps for span in spans) // _LONGEST_CHAIN, chunk)
                    spans[-1] = _Span(last, first, (first + length).min(extent), longest)
                    adds |= first.ne(0)
                spans = spans[-1:]
            kept = [axis for axis in axes if not axis.is_reduction]
            # Rows go innermost, as they all read the same part of the stream.
            kept.sort(key=lambda axis: axis.name not in self._blocking.stream.source.at)
            self._over_results(kept, lambda: self._block(spans, adds))

    def _whole(self, axis: Axis) -> _Span:
        steps = -(-min(most(axis.length), LONGEST) // self._step(axis))
        return _Span(axis, 0, self._scope.value(axis.extent), steps)

    def _step(self, axis: Axis) -> int:
        return self._lanes if axis is self._vector else self._blocking.jammed.get(axis, 1)

    def _over_results(self, axes: Sequence[Axis], block: Callable[[], None]) -> None:
        if not axes:
            block()
            return
        axis, extent, step = axes[0], self._scope.value(axes[0].extent), self._step(axes[0])

        def rest() -> None:
            self._over_results(axes[1:], block)

        if axis not in self._blocking.jammed:
            self._sweep(axis, 0, extent, rest)
            return
        # Rows that lie far apart are separate streams, of which memory serves several at once.
        is_spread = self._vector.is_reduction and axis.name in self._blocking.stream.source.at
        blocks = (extent + (step - 1)) // step
        apart = blocks if is_spread else 1
        with self._builder.loop(0, blocks) as number:
            first = number if is_spread else number * step
            positions = [first + apart * offset for offset in range(1, step)]
            if isinstance(extent, Reg) or extent % step:  # spare copies repeat the first result
                positions = [(position < extent).select(position, first) for position in positions]
            self._positions[axis] = [first, *positions]
            rest()

    def _sweep(
        self, axis: Axis, start: Reg | int, stop: Reg | int, body: Callable[[], None]
    ) -> None:
        """Along the vector axis: whole vectors, and then one that is narrower or masked."""
        builder, variables, step = self._builder, self._scope.variables, self._step(axis)
        spare = stop & (step - 1) if axis is self._vector else 0
        whole = stop - spare
        if isinstance(start, int) and isinstance(whole, int) and self._unrolls(axis, whole - start):
            for position in range(start, whole, step):
                variables[axis.name] = builder.index(position)
                if axis is self._vector:
                    self._starts_line = position % self._line == 0
                body()
            self._starts_line |= axis is self._vector
        else:
            with builder.loop(start, whole, step) as variables[axis.name]:
                body()
        if isinstance(spare, int) and not spare:
            return
        with builder.when(spare > 0) if isinstance(spare, Reg) else nullcontext():
            variables[axis.name] = builder.index(whole)
            if isinstance(spare, int) and not axis.is_reduction:
                self._lanes = 1 << (spare - 1).bit_length()
            if isinstance(spare, Reg) or spare != self._lanes:
                self._mask = builder.first_lanes(spare, self._lanes)
            body()
            self._lanes, self._mask = self._blocking.lanes, None

    def _unrolls(self, axis: Axis, length: int) -> bool:
        steps = -(-length // self._step(axis))
        is_innermost = [x for x in self._nest.axes if x.is_reduction][-1:] == [axis]
        bits = self._lanes * sum(x.value.dtype.bits for x in self._nest.reductions)
        registers = len(self._copies) * -(-bits // self._scope.machine.vector_bits)
        return steps <= 1 or (is_innermost and steps * registers <= _UNROLLED)

    def _block(self, spans: Sequence[_Span], adds: Reg) -> None:
        """Sums over the `spans`, and stores the results, or `adds` them to what is there."""
        builder, reductions = self._builder, self._nest.reductions
        lanes = SCALAR if self._vector.is_reduction else self._lanes
        results = [*map(builder.variable, self._results(spans, self._blocking.scaled))]
        if self._blocking.scaled:
            # Which of infinity and NaN a sum gives, if either, depends on where it is scaled.
            finite = [abs(result.get()) < math.inf for result in results]
            with builder.when((~functools.reduce(operator.and_, finite)).any(), is_rare=True):
                for result, holds, exact in zip(
                    results, finite, self._results(spans, {}), strict=True
                ):
                    result.set(holds.select(result.get(), exact))
        targets = [self._scope.address(x.target) for _ in self._each_copy() for x in reductions]
        if reductions[0].across_tiles:
            assert self._scope.follows_a_tile is not None
            adds |= self._scope.follows_a_tile
        if self._blocking.chunk or reductions[0].across_tiles:
            # All loads precede all stores, or a repeated result would be added twice.
            with builder.when(adds):
                for target, result in zip(targets, results, strict=True):
                    result.set(result.get() + target.load(lanes, self._mask))
        for target, result in zip(targets, results, strict=True):
            target.store(result.get(), self._mask)

    def _results(self, spans: Sequence[_Span], deferred: Mapping[Scalar, Scaled]) -> list[Reg]:
        """Of each copy's reductions. The `deferred` scales multiply whole sums, and not terms."""
        self._totals, self._deferred, results = self._zeros(), deferred, []
        self._sum(spans)
        known: dict[Hashable, Reg] = {}
        for copy, totals in zip(self._each_copy(), self._totals, strict=True):
            for term, total in zip(self._terms, totals, strict=True):
                result = _sum_of_lanes(total.get()) if self._vector.is_reduction else total.get()
                for operand in (x for x in term.operands if x in deferred):
                    scale = self._value(deferred[operand].scale, copy, known)
                    result = result * (scale if result.lanes else scale.lane(0)) + 0  # not -0
                results.append(result)
        return results

    def _zeros(self) -> list[list[Variable]]:
        zeros = [
            self._builder.constant(0, x.value.dtype, self._lanes) for x in self._nest.reductions
        ]
        return [[*map(self._builder.variable, zeros)] for _ in self._copies]

    @contextmanager
    def _subtotals(self) -> Iterator[None]:
        outer, self._totals = self._totals, self._zeros()
        yield
        for total, part in zip(
            itertools.chain(*outer), itertools.chain(*self._totals), strict=True
        ):
            total.set(total.get() + part.get())
        self._totals = outer

    def _sum(self, spans: Sequence[_Span]) -> None:
        """A long sum is a tree, in which no total takes more than `_LONGEST_CHAIN` additions."""
        if not spans:
            self._multiply_add()
            return
        (axis, start, stop, steps), *inner = spans
        block = max(_LONGEST_CHAIN // math.prod(span.steps for span in inner), 1)
        if steps <= block:
            self._sweep(axis, start, stop, lambda: self._sum(inner))
            return
        while block * _LONGEST_CHAIN < steps:
            block *= _LONGEST_CHAIN
        length = block * self._step(axis)
        with self._builder.loop(start, stop, length) as first, self._subtotals():
            self._sum([_Span(axis, first, (first + length).min(stop), block), *inner])

    def _each_copy(self) -> Iterator[tuple[int, ...]]:
        """Sets the counters of the jammed axes to each result's in turn."""
        for copy in self._copies:
            for axis, offset in zip(self._blocking.jammed, copy, strict=True):
                self._scope.variables[axis.name] = self._positions[axis][offset]
            yield copy

    def _multiply_add(self) -> None:
        known: dict[Hashable, Reg] = {}
        for copy, totals in zip(self._each_copy(), self._totals, strict=True):
            self._prefetch(copy, known)
            for term, total in zip(self._terms, totals, strict=True):
                lhs, rhs = (self._value(operand, copy, known) for operand in term.operands)
                after = lhs.intrinsic("fmuladd", rhs, before := total.get())
                if self._mask is not None and self._vector.is_reduction:
                    after = self._mask.select(after, before)
                total.set(after)

    def _key(self, scalar: Scalar, copy: Sequence[int]) -> Hashable:
        """Copies share a value along the axes on which it does not depend."""
        return scalar, *(at for at, x in zip(copy, self._varying, strict=True) if scalar in x)

    def _value(self, scalar: Scalar, copy: Sequence[int], known: dict[Hashable, Reg]) -> Reg:
        if scalar in self._deferred:
            scalar = self._deferred[scalar].steps
        if (key := self._key(scalar, copy)) not in known:
            operands = scalar.operands if isinstance(scalar, Apply) else ()
            known[key] = self._compute(scalar, [self._value(x, copy, known) for x in operands])
        return known[key]

    def _compute(self, scalar: Scalar, operands: Sequence[Reg]) -> Reg:
        match scalar:
            case Load() if self._vector.name in scalar.source.at:
                return self._scope.address(scalar.source).load(self._lanes, self._mask)
            case Load():
                return self._scope.address(scalar.source).load().splat(self._lanes)
            case Number():
                return self._builder.constant(scalar.value.item(), scalar.dtype, self._lanes)
        assert isinstance(scalar, Apply)
        result = elementwise.LOWERINGS[scalar.op](*operands, **scalar.attrs)
        assert isinstance(result, Reg)
        return result

    def _prefetch(self, copy: Sequence[int], known: Container[Hashable]) -> None:
        """Fetches as much of the stream as this copy reads, unless it shares that with another."""
        _, _, _, chunk, stream, lead, _ = self._blocking
        if lead is not None and self._starts_line and self._key(stream, copy) not in known:
            first = self._scope.address(stream.source) + self._scope.value(lead)
            for offset in range(0, self._lanes, self._line):
                (first + offset).prefetch(level=2 if chunk else 1)


def _sum_of_lanes(total: Reg) -> Reg:
    while half := total.lanes // 2:
        total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
    return total.lane(0)

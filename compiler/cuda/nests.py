"""Loop nests, run by a block of threads."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from symgrad.compiler.cuda.arrangement import arrange
from symgrad.compiler.cuda.block import Block, counter_dtype
from symgrad.compiler.cuda.iteration import Iteration
from symgrad.compiler.cuda.lengths import known_factor
from symgrad.compiler.kernel.loops import COUNT, Apply, Axis, Carry, Load, Nest, Reduce, Scalar
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.builder import Variable
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.sizes import most, typical
from symgrad.runtime.cuda.driver import WARP

_RADIX = 32  # terms added in sequence; longer sums become trees, as accurate as pairwise ones
_MOST_TERMS = _RADIX**4  # that one thread's tree is built for, if a length has no useful bound


def emit_nest(nest: Nest, block: Block, follows_a_tile: Reg, exchange: Pointer) -> None:
    """`exchange` is shared memory with room for one vector from each thread."""
    _Emitter(nest, block, follows_a_tile, exchange).emit()


class _Emitter:
    def __init__(self, nest: Nest, block: Block, follows_a_tile: Reg, exchange: Pointer) -> None:
        self._nest, self._block, self._builder = nest, block, block.builder
        self._follows_a_tile, self._exchange = follows_a_tile, exchange
        self._arrangement = chosen = arrange(nest, block)
        self._iteration = Iteration(nest, block, chosen.vector, chosen.lanes)
        self._teams = block.threads // chosen.team
        self._spacing = 1 if chosen.members_are_neighbours else self._teams
        """How many threads apart the members of a team are."""
        self._member = block.thread // self._spacing % chosen.team
        self._totals: list[Variable] = []

    def emit(self) -> None:
        if not (in_step := self._arrangement.in_step):
            self._all_teams()
            return
        count = self._arrangement.count(in_step)
        with self._builder.loop(self._counter(0, count), self._stop(count)) as position:
            with self._block.when(self._enter(in_step, position)):
                self._all_teams()
            self._block.barrier()

    def _counter(self, start: Reg | int, stop: int) -> Reg:
        dtype = counter_dtype(stop)
        return start.to(dtype) if isinstance(start, Reg) else self._builder.constant(start, dtype)

    def _stop(self, count: int) -> Reg | int:
        return self._block.value(count, counter_dtype(count))

    def _enter(self, axes: Sequence[Axis], position: Reg, *conditions: Reg) -> Reg | None:
        """Sets the axes' counters from one that covers them all, and gives whether they fit."""
        inside = [*conditions]
        for axis in reversed(axes):
            steps = self._block.value(self._arrangement.steps(axis), position.dtype)
            digit, position = position if axis is axes[0] else position % steps, position // steps
            counter = digit.to(DType.int64) * self._arrangement.step(axis)
            self._block.variables[axis.name] = counter
            if COUNT in axis.extent:  # the last tile is short
                inside.append(counter < self._block.value(axis.extent))
        return functools.reduce(operator.and_, inside) if inside else None

    def _all_teams(self) -> None:
        """Every thread makes every iteration, so that it can take part in shuffles and barriers."""
        chosen, thread = self._arrangement, self._block.thread
        count = chosen.count(chosen.kept)
        team = thread // chosen.team if chosen.members_are_neighbours else thread % self._teams
        blocks = self._block.per_task
        start = self._counter(self._block.index % blocks * self._teams, count)
        stop = self._stop(count)
        with self._builder.loop(start, stop, blocks * self._teams) as first:
            position = first + self._counter(team, count)
            ragged = [position < stop] if known_factor(count) % self._teams else []
            inside = self._enter(chosen.kept, position, *ragged)
            self._totals = self._fresh_totals()
            with self._block.when(inside):
                self._fold()
            for reduction, total in zip(self._nest.reductions, self._totals, strict=True):
                result = self._combined(reduction, total.get())
                with self._block.when(inside), self._builder.when(self._member.eq(0)):
                    self._finish(reduction, result)

    def _fresh(self, initial: float, dtype: DType) -> Variable:
        lanes = self._arrangement.lanes
        return self._builder.variable(self._builder.constant(initial, dtype, lanes))

    def _fresh_totals(self) -> list[Variable]:
        return [
            self._fresh(reduction.initial, reduction.value.dtype)
            for reduction in self._nest.reductions
        ]

    def _fold(self) -> None:
        """One thread's share of the work for one position along the kept axes."""
        chosen = self._arrangement
        carries = (value for value in self._nest.body if isinstance(value, Carry))
        self._iteration.carried = {
            carry: self._fresh(carry.initial, carry.dtype) for carry in carries
        }
        count = chosen.count(chosen.reduced)
        start, step = (self._member, chosen.team) if self._nest.reductions else (0, 1)
        longest = min(most(count), max(typical(count), step * _MOST_TERMS))
        self._terms(self._counter(start, count), self._stop(count), step, -(-longest // step))

    def _terms(self, start: Reg, stop: Reg | int, step: int, trip_count: int) -> None:
        reductions = self._nest.reductions
        if trip_count <= _RADIX or not any(
            r.step is add and r.value.dtype.is_float for r in reductions
        ):
            with (
                self._builder.loop(start, stop, step) as position,
                self._block.when(self._enter(self._arrangement.reduced, position)),
            ):
                self._body()
            return
        run = _RADIX
        while run * _RADIX < trip_count:
            run *= _RADIX
        with self._builder.loop(start, stop, step * run) as first:
            outer, self._totals = self._totals, self._fresh_totals()
            self._terms(first, (first + step * run).min(stop), step, run)
            parts, self._totals = [total.get() for total in self._totals], outer
            self._take_in(parts)

    def _take_in(self, terms: Sequence[Reg]) -> None:
        for reduction, total, term in zip(self._nest.reductions, self._totals, terms, strict=True):
            total.set(elementwise.step(reduction.step, term, total.get()))

    def _body(self) -> None:
        nest, iteration, team = self._nest, self._iteration, self._arrangement.team
        needed: set[Scalar] = set()
        is_mine = None
        if team > 1 and not nest.reductions:
            shift = nest.stores[0].shift
            assert shift is not None
            needed = _needed_for(shift.position, nest)
            iteration.compute(value for value in nest.body if value in needed)
            is_mine = (iteration.position(shift).to(DType.uint32) % team).eq(self._member)
        with self._block.when(is_mine):
            iteration.compute(value for value in nest.body if value not in needed)
            iteration.store_results()
            self._take_in([iteration.values[reduction.value] for reduction in nest.reductions])

    def _combined(self, reduction: Reduce, total: Reg) -> Reg:
        """For a team's first member, the total of the whole team."""
        chosen, block = self._arrangement, self._block
        combine = functools.partial(elementwise.step, reduction.step)
        if chosen.vector and chosen.vector.is_reduction:
            total = _tree(combine, [total.lane(lane) for lane in range(total.lanes)])
        distance, span = self._spacing, self._spacing * chosen.team
        while distance < min(span, WARP):
            total = combine(total, block.shuffle("bfly", total, distance))
            distance *= 2
        if distance == span:
            return total
        # Each thread reads its own team's share from each warp, so that none needs a branch.
        width = max(total.lanes, 1)
        slots = self._exchange.to(total.dtype)
        (slots + block.thread * width).store_aligned(total)
        block.barrier()
        first = slots + (block.thread & ~(span - distance)) * width
        shares = [(first + at * width).load_aligned(total.lanes) for at in range(0, span, distance)]
        block.barrier()
        return _tree(combine, shares)

    def _finish(self, reduction: Reduce, total: Reg) -> None:
        if reduction.across_tiles:
            earlier = self._iteration.load(reduction.target, total.lanes)
            combined = elementwise.step(reduction.step, total, earlier)
            total = self._follows_a_tile.select(combined, total)
        self._iteration.store(reduction.target, total)


def _tree(combine: Callable[[Reg, Reg], Reg], terms: list[Reg]) -> Reg:
    """A tree reduction of a power of two of terms."""
    while len(terms) > 1:
        terms = [*map(combine, terms[::2], terms[1::2])]
    return terms[0]


def _needed_for(value: Scalar, nest: Nest) -> set[Scalar]:
    needed = {value}
    for scalar in reversed(nest.body):
        if scalar in needed and isinstance(scalar, Apply):
            needed.update(scalar.operands)
        elif scalar in needed and isinstance(scalar, Load) and scalar.shift:
            needed.add(scalar.shift.position)
    return needed

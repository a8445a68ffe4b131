"""Loop nests as explicit vector code.

Kept axes loop outside and reduced ones inside, so that running totals stay in registers. One axis
goes into the vector lanes: whole vectors first, and then one masked vector for what is left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from symgrad.compiler.cpu.blocking import blocking_of
from symgrad.compiler.cpu.partitioning import Partitioner
from symgrad.compiler.cpu.products import emit_product
from symgrad.compiler.cpu.runs import Run, may_have_runs, unchecked
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.cpu.vectorise import vectorise
from symgrad.compiler.kernel.loops import (
    Apply,
    Axis,
    Carry,
    Element,
    Inside,
    Load,
    Nest,
    Number,
    Position,
    Scalar,
    Shift,
    Store,
    varying_along,
)
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.builder import Variable
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.sizes import LONGEST, is_symbolic, most

_RADIX = 32  # terms added in sequence; longer sums become trees, as accurate as pairwise ones
_LARGE_TABLE = 4 << 20  # bytes, beyond which a random row is seldom cached
_UNROLLED = 4
_ROWS_AHEAD, _LINES_AHEAD, _LINE_BYTES = 12, 4, 64


def emit_nest(nest: Nest, scope: Scope) -> None:
    if blocking := blocking_of(nest, scope.machine):
        emit_product(nest, blocking, scope)
    else:
        _Emitter(nest, scope).emit()


class _Place(NamedTuple):
    first: Pointer
    spread: Reg | int | None
    """Each lane's offset, or else the 0 or 1 by which one lane follows another."""


class _Emitter:
    def __init__(self, nest: Nest, scope: Scope) -> None:
        self._nest, self._scope, self._builder = nest, scope, scope.builder
        self._vector, self._lanes = vectors = vectorise(nest, scope.machine)
        self._axes = sorted(nest.axes, key=lambda axis: (axis.is_reduction, axis is self._vector))
        self._folds_lanes = self._vector is not None and self._vector.is_reduction
        self._sums_floats = any(r.step is add and r.value.dtype.is_float for r in nest.reductions)
        self._varying = varying_along(nest, self._vector)
        self._mask: Reg | None = None
        self._spare = 0
        """How many lanes the mask has, if it is better done without."""
        self._runs: dict[Store, Run] = {}
        self._partitioner = Partitioner(nest.interior, vectors, scope)
        self._values: dict[Scalar, Reg] = {}
        self._totals: list[Variable] = []
        self._carried: dict[Scalar, Variable] = {}

    def emit(self) -> None:
        reduced = [axis for axis in self._axes if axis.is_reduction]
        kept = [axis for axis in self._axes if not axis.is_reduction]
        self._nested(kept, lambda: self._fold(reduced))

    def _nested(self, axes: Sequence[Axis], inner: Callable[[], None]) -> None:
        if not axes:
            inner()
            return

        def rest() -> None:
            if len(axes) == 2 and not axes[0].is_reduction:
                self._prefetch_rows(*axes)
            with self._subtotals() if axes[0].is_reduction and axes[1:] else nullcontext():
                self._nested(axes[1:], inner)

        if self._vector is None and axes[0] is self._axes[-1]:
            stores = (store for store in self._nest.stores if may_have_runs(store, axes[0]))
            self._runs = {store: Run(store, self._nest, self._scope) for store in stores}
        self._sweep(axes[0], rest)
        while self._runs:
            self._runs.popitem()[1].flush()

    def _prefetch_rows(self, outer: Axis, inner: Axis) -> None:
        """Prefetches the rows of large tables that a later iteration will gather or scatter."""
        within = [inner.name, *(axis.name for axis in self._nest.axes if axis.is_reduction)]

        def first(element: Element) -> Pointer:
            return self._scope.address(element._replace(at=element.at.at_zero(*within)))

        loads = [(x.source, x.shift) for x in self._nest.body if isinstance(x, Load)]
        for element, shift in [*loads, *((x.target, x.shift) for x in self._nest.stores)]:
            if shift is None or self._vector is not inner:
                continue
            if element.buffer.typical_bytes < _LARGE_TABLE:
                continue
            index = shift.position
            is_listed = isinstance(index, Load) and not index.shift and index not in self._varying
            if not is_listed or element.at.stride(inner.name).constant != 1:
                continue
            assert isinstance(index, Load)
            variables, now = self._scope.variables, self._scope.variables[outer.name]
            last = self._builder.index(self._scope.value(outer.extent)) - 1
            variables[outer.name] = (now + _ROWS_AHEAD).min(last)
            position = first(index.source).load().to(DType.int64)
            stride = self._scope.value(shift.stride)
            row, variables[outer.name] = first(element) + position * stride, now
            per_line = _LINE_BYTES // element.buffer.dtype.itemsize
            for offset in range(0, inner.typical, per_line)[:_LINES_AHEAD]:
                (row + offset).prefetch(level=1)

    def _sweep(self, axis: Axis, body: Callable[[], None]) -> None:
        extent, longest = self._scope.value(axis.extent), min(most(axis.length), LONGEST)
        if axis is not self._vector:
            self._loop(axis, 0, extent, 1, longest, body)
            return
        spare = extent & (self._lanes - 1)
        whole = extent - spare
        if not isinstance(whole, int) or whole:
            self._loop(axis, 0, whole, self._lanes, longest // self._lanes, body)
        if not isinstance(spare, int) or spare:
            with self._builder.when(spare > 0) if isinstance(spare, Reg) else nullcontext():
                self._scope.variables[axis.name] = self._builder.index(whole)
                self._mask = self._builder.first_lanes(spare, self._lanes)
                if isinstance(spare, int) and self._scope.machine.vector_bits == 256:
                    self._spare = spare
                body()
                self._mask, self._spare = None, 0

    def _loop(
        self,
        axis: Axis,
        start: Reg | int,
        stop: Reg | int,
        step: int,
        trip_count: int,
        body: Callable[[], None],
    ) -> None:
        if axis.is_reduction and self._sums_floats and trip_count > _RADIX:
            block = _RADIX
            while block * _RADIX < trip_count:
                block *= _RADIX
            with self._builder.loop(start, stop, step * block) as first, self._subtotals():
                self._loop(axis, first, (first + step * block).min(stop), step, block, body)
        elif isinstance(start, int) and isinstance(stop, int) and stop - start == step:
            self._scope.variables[axis.name] = self._builder.index(start)
            body()
        elif self._runs:
            self._unrolled_loop(axis, start, stop, body)
        elif self._nest.interior and axis is self._axes[-1]:
            self._partitioner.loop(axis.name, start, stop, step, body)
        else:
            with self._builder.loop(start, stop, step) as self._scope.variables[axis.name]:
                body()

    def _unrolled_loop(
        self, axis: Axis, start: Reg | int, stop: Reg | int, body: Callable[[], None]
    ) -> None:
        """For a short scalar body, whose time would go on taken branches."""
        whole = stop - ((stop - start) & (_UNROLLED - 1))
        with self._builder.loop(start, whole, _UNROLLED) as first:
            for offset in range(_UNROLLED):
                self._scope.variables[axis.name] = first + offset
                body()
        with self._builder.loop(whole, stop) as self._scope.variables[axis.name]:
            body()

    def _fresh(self, initial: float, dtype: DType) -> Variable:
        return self._builder.variable(self._builder.constant(initial, dtype, self._lanes))

    def _fresh_totals(self) -> list[Variable]:
        return [
            self._fresh(reduction.initial, reduction.value.dtype)
            for reduction in self._nest.reductions
        ]

    @contextmanager
    def _subtotals(self) -> Iterator[None]:
        outer, self._totals = self._totals, self._fresh_totals()
        yield
        for reduction, total, part in zip(self._nest.reductions, outer, self._totals, strict=True):
            total.set(elementwise.step(reduction.step, part.get(), total.get()))
        self._totals = outer

    def _fold(self, axes: Sequence[Axis]) -> None:
        """Emits the reduction loops and their stores, for one position along the kept axes."""
        self._totals = self._fresh_totals()
        carries = (value for value in self._nest.body if isinstance(value, Carry))
        self._carried = {carry: self._fresh(carry.initial, carry.dtype) for carry in carries}
        self._nested(axes, self._iteration)
        for reduction, variable in zip(self._nest.reductions, self._totals, strict=True):
            total = variable.get()
            if self._folds_lanes:
                while half := total.lanes // 2:
                    halves = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
                    total = elementwise.step(reduction.step, *halves)
                total = total.lane(0)
            place = self._place(reduction.target)
            if reduction.across_tiles:
                assert self._scope.follows_a_tile is not None
                earlier = self._load(place, total.lanes)
                combined = elementwise.step(reduction.step, total, earlier)
                total = self._scope.follows_a_tile.select(combined, total)
            self._store(place, total)

    def _iteration(self) -> None:
        values = self._values
        postponed = {run.postponed for run in self._runs.values()}
        for value in self._nest.body:
            if value not in postponed:
                values[value] = self._compute(value)
        for store in self._nest.stores:
            if store in self._runs:
                self._extend_run(store)
                continue
            place, result = self._place(store.target, store.shift), values[store.value]
            if store.step is not None:
                result = elementwise.step(store.step, self._load(place, self._lanes), result)
            self._store(place, result)
        for reduction, variable in zip(self._nest.reductions, self._totals, strict=True):
            before = variable.get()
            after = elementwise.step(reduction.step, values[reduction.value], before)
            if self._folds_lanes and self._mask is not None:
                after = self._mask.select(after, before)
            variable.set(after)

    def _extend_run(self, store: Store) -> None:
        run, values = self._runs[store], self._values

        def position() -> Reg:
            assert store.shift is not None
            if run.postponed:
                values[run.postponed] = self._compute(run.postponed)
            return self._position(store.shift)

        run.add(values[run.key], values[store.value], position)

    def _compute(self, value: Scalar) -> Reg:
        values = self._values
        match value:
            case Load() if value.guard:
                return self._guarded_load(value.source, value.guard)
            case Load():
                return self._load(self._place(value.source, value.shift), self._lanes)
            case Inside():
                return self._partitioner.test(value)
            case Number():
                return self._builder.constant(value.value.item(), value.dtype, self._lanes)
            case Position():
                first = self._builder.index(self._scope.value(value.at)).to(value.dtype)
                return self._lane_offsets(value.at, value.dtype) + first if self._lanes else first
            case Carry():
                state = self._carried[value].get()
                for op, operand in value.steps:
                    state = elementwise.step(op, state, values[operand])
                self._carried[value].set(state)
                return state
            case Apply() if unchecked(value):
                return self._checked_index(value)
            case Apply():
                return self._apply(value)

    def _apply(self, value: Apply) -> Reg:
        operands = map(self._values.__getitem__, value.operands)
        attrs = {
            name: self._scope.value(attribute)
            if isinstance(attribute, Index) or is_symbolic(attribute)
            else attribute
            for name, attribute in value.attrs.items()
        }
        result = elementwise.LOWERINGS[value.op](*operands, **attrs)
        if isinstance(result, Reg):
            return result
        assert value.fault is not None
        failed = result.failed if self._mask is None else result.failed & self._mask
        self._scope.report(value.fault, failed)
        return result.value

    def _checked_index(self, value: Apply) -> Reg:
        """One unsigned comparison lets through an index that is in range and not negative."""
        builder, index = self._builder, self._values[value.operands[0]].to(DType.int64)
        length = builder.index(self._scope.value(value.attrs["length"])).to(DType.uint64)
        position = builder.variable(index)
        with builder.when((index.to(DType.uint64) >= length).any(), is_rare=True):
            position.set(self._apply(value))
        return position.get()

    def _guarded_load(self, element: Element, guard: Inside) -> Reg:
        builder, place = self._builder, self._place(element)
        zero = builder.constant(0, element.buffer.dtype, self._lanes)
        if self._partitioner.in_interior:
            return self._load(place, self._lanes) if guard.in_interior else zero
        mask = self._values[guard] if self._mask is None else self._values[guard] & self._mask
        if isinstance(place.spread, Reg):
            return place.first.gather(place.spread, mask)
        if place.spread:
            return place.first.load(self._lanes, mask)
        result = builder.variable(zero)
        with builder.when(mask.any()):
            result.set(mask.select(self._load(place, self._lanes), zero))
        return result.get()

    def _lane_stride(self, at: Index) -> Index:
        return Index() if self._vector is None else at.stride(self._vector.name)

    def _lane_offsets(self, at: Index, dtype: DType = DType.int64) -> Reg:
        stride = self._scope.value(self._lane_stride(at))
        if isinstance(stride, int):
            return self._builder.vector([lane * stride for lane in range(self._lanes)], dtype)
        return self._builder.vector(range(self._lanes), dtype) * stride.to(dtype)

    def _position(self, shift: Shift) -> Reg:
        """Graphs check their indices; this only makes sure that none can ever leave the buffer."""
        source, position = shift.position, self._values[shift.position]
        if position.lanes and source not in self._varying:
            position = position.lane(0)
        checked = source.attrs["length"] if isinstance(source, Apply) and unchecked(source) else -1
        if Index.of(checked) == Index.of(shift.length):
            return position
        last = self._builder.index(self._scope.value(shift.length) - 1).to(DType.uint64)
        return position.to(DType.uint64).min(last).to(DType.int64)

    def _place(self, element: Element, shift: Shift | None = None) -> _Place:
        first, stride = self._scope.address(element), self._lane_stride(element.at).constant
        if shift is not None:
            distance = self._position(shift) * self._scope.value(shift.stride)
            if shift.position in self._varying:
                return _Place(first, self._lane_offsets(element.at) + distance)
            first += distance
        return _Place(first, stride if stride in (0, 1) else self._lane_offsets(element.at))

    def _load(self, place: _Place, lanes: int) -> Reg:
        if isinstance(place.spread, Reg):
            return place.first.gather(place.spread, self._mask)
        if not place.spread:
            return place.first.load().splat(lanes)
        if lanes and 0 < self._spare.bit_count() <= 2:
            # In the pieces in which it was stored, as no store is forwarded to a masked load.
            part = place.first.load(self._spare)
            return part.shuffle([min(lane, self._spare) for lane in range(lanes)], part.like(0))
        return place.first.load(lanes, self._mask)

    def _store(self, place: _Place, value: Reg) -> None:
        if isinstance(place.spread, Reg):
            place.first.scatter(place.spread, value, self._mask)
        else:
            place.first.store(value, self._mask if value.lanes else None)

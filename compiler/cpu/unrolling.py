"""Small loop nests as straight-line code over registers.

The iterations are grouped into *packs*, each of which takes one vector instruction for each
operation. Packs run along the kept axes, or along the reduced ones, or are single iterations:
whichever costs least, given where the operands' elements are by now.

A reduction is a halving tree however it is packed, so its bits do not depend on that choice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad.compiler.cpu.registers import (
    Lane,
    Offsets,
    Registers,
    chunks,
    is_contiguous,
    known,
    lanes_of,
    load_elements,
    vector_lanes,
    width_for,
)
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.kernel.loops import (
    START,
    TASK,
    Apply,
    Carry,
    Element,
    Load,
    Nest,
    Number,
    Position,
    Reduce,
    Scalar,
    Shift,
    Stage,
    Store,
)
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.primitives import Elementwise
from symgrad.ir.sizes import is_symbolic
from symgrad.runtime.native import Machine

MOST_VECTORS = 16
"""Of one buffer. More would only go from register to stack, which a loop does in less code."""

# Costs are in additions.
_UNPACKING = 1.5  # for each vector that is stored, as some of its readers will want other lanes
_MATHS = 10  # a function that costs this much has about three instructions for each addition
_HALVING = 2.5  # a shuffle and a step


class Failure(NamedTuple):
    fault: int
    failed: Reg


def unrolled_size(stage: Stage, machine: Machine) -> float:
    """About how many instructions unrolling adds to a stage's. Infinite if it cannot be done."""
    if not isinstance(stage, Nest) or any(axis.extent.constant is None for axis in stage.axes):
        return math.inf
    if not all(isinstance(x, Load | Number | Position | Apply | Carry) for x in stage.body):
        return math.inf
    indices = [at for _, at in stage.elements]
    indices += [value.at for value in stage.body if isinstance(value, Position)]
    if any(at.stride(axis.name).is_symbolic for at in indices for axis in stage.axes):
        return math.inf
    if any(reduction.target.at.is_symbolic for reduction in stage.reductions):
        return math.inf
    iterations = math.prod(int(axis.extent) for axis in stage.axes)
    kept = math.prod(int(axis.extent) for axis in stage.axes if not axis.is_reduction)
    if (iterations if stage.stores else kept) > MOST_VECTORS * _most_lanes(stage, machine):
        return math.inf
    costs = [value.op.cost for value in stage.body if isinstance(value, Apply)]
    inline_maths, accesses = 2 * sum(x for x in costs if x >= _MATHS), len([*stage.elements])
    lanes = 2 if _is_indirect(stage) else _most_lanes(stage, machine)
    return (iterations - 1) // lanes * (_arithmetic(stage) + inline_maths + accesses)


def unroll_nest(nest: Nest, registers: Registers, scope: Scope) -> list[Failure]:
    """The caller is to report the failures, which leave harmless values."""
    return _Unroller(nest, registers, scope).emit()


def _arithmetic(nest: Nest) -> int:
    applied = sum(value.op.cost for value in nest.body if isinstance(value, Apply))
    carried = sum(len(value.steps) for value in nest.body if isinstance(value, Carry))
    return applied + carried + len(nest.reductions) + sum(bool(x.step) for x in nest.stores)


def _most_lanes(nest: Nest, machine: Machine) -> int:
    dtypes = {value.dtype for value in nest.body}
    widest = max([dtype for dtype in dtypes if dtype.is_float] or dtypes, key=lambda x: x.bits)
    return vector_lanes(widest, machine)


def _is_indirect(nest: Nest) -> bool:
    gathers = any(isinstance(value, Load) and value.shift for value in nest.body)
    return gathers or any(store.shift for store in nest.stores)


class _Packing(NamedTuple):
    """Iterations are numbered by their kept position, and then by their reduced one."""

    results: list[list[Offsets]]
    """For each pack of kept positions, the packs of iterations that make its results."""
    folds_lanes: bool = False


class _Unroller:
    def __init__(self, nest: Nest, registers: Registers, scope: Scope) -> None:
        self._nest, self._registers, self._scope = nest, registers, scope
        self._builder = scope.builder
        self._axes = sorted(nest.axes, key=lambda axis: axis.is_reduction)
        self._kept = math.prod(int(axis.extent) for axis in nest.axes if not axis.is_reduction)
        self._reduced = math.prod(int(axis.extent) for axis in nest.axes if axis.is_reduction)
        self._tables: dict[Index, list[int]] = {}
        self._loaded: dict[tuple[Load, Offsets], list[Lane]] = {}
        self._values: dict[Scalar, list[Lane]] = {}
        self._failures: list[Failure] = []

    def emit(self) -> list[Failure]:
        packing = min(self._packings(), key=self._cost)
        for packs in packing.results:
            carried: dict[Scalar, Reg] = {}
            terms: list[list[Reg]] = [[] for _ in self._nest.reductions]
            for pack in packs:
                self._iterate(pack, carried)
                for reduction, listed in zip(self._nest.reductions, terms, strict=True):
                    listed.append(self._reg(reduction.value))
            targets = packs[0][:1] if packing.folds_lanes else packs[0]
            for reduction, listed in zip(self._nest.reductions, terms, strict=True):
                total = self._total(reduction, listed, packs if packing.folds_lanes else None)
                self._write(reduction.target, targets, lanes_of(total, len(targets)))
        return self._failures

    def _packings(self) -> Iterator[_Packing]:
        reduced, lanes = self._reduced, _most_lanes(self._nest, self._registers.machine)
        firsts = range(0, self._kept * reduced, reduced)
        for length in (1, lanes) if self._kept > 1 else (1,):
            yield _Packing(
                [
                    [tuple([first + step for first in pack]) for step in range(reduced)]
                    for pack in chunks(firsts, length)
                ]
            )
        if reduced > 1 and not any(isinstance(value, Carry) for value in self._nest.body):
            yield _Packing([chunks(range(at, at + reduced), lanes) for at in firsts], True)

    def _cost(self, packing: _Packing) -> float:
        nest, packs = self._nest, [pack for packs in packing.results for pack in packs]
        operands = {x for value in nest.body if isinstance(value, Apply) for x in value.operands}
        operands.update(reduction.value for reduction in nest.reductions)
        reads = {
            (load.source.buffer.storage, self._offsets(load.source.at, pack))
            for load in nest.body
            if isinstance(load, Load)
            for pack in packs
            if load in operands and _is_static(load.source, load.shift)
        }
        cost = len(packs) * (_arithmetic(nest) + 0.01)  # copies are better as vectors
        cost += sum(self._registers.cost(*read) for read in reads)
        computed = sum(not isinstance(store.value, Load | Number) for store in nest.stores)
        cost += _UNPACKING * computed * sum(len(pack) > 1 for pack in packs)
        if packing.folds_lanes:
            halvings = math.log2(width_for(len(packs[0])))
            cost += _HALVING * halvings * self._kept * len(nest.reductions)
        return cost

    def _origin(self, at: Index) -> Index:
        return at.at_zero(START, TASK, *(axis.name for axis in self._axes))

    def _offsets(self, at: Index, pack: Offsets) -> Offsets:
        """They count from the index's origin if that is symbolic, and else from 0."""
        if (table := self._tables.get(at)) is None:
            table = [0 if at.is_symbolic else int(self._origin(at))]
            for axis in self._axes:
                stride = int(at.stride(axis.name))
                table = [x + step * stride for x in table for step in range(int(axis.extent))]
            self._tables[at] = table
        return tuple([table[iteration] for iteration in pack])

    def _reg(self, value: Scalar) -> Reg:
        return self._registers.pack(self._values[value])

    def _iterate(self, pack: Offsets, carried: dict[Scalar, Reg]) -> None:
        for value in self._nest.body:
            if isinstance(value, Load):
                self._values[value] = self._load(value, pack)
            else:
                self._values[value] = lanes_of(self._compute(value, pack, carried), len(pack))
        for store in self._nest.stores:
            self._store(store, pack)

    def _compute(self, value: Scalar, pack: Offsets, carried: dict[Scalar, Reg]) -> Reg:
        builder = self._builder
        match value:
            case Number():
                return builder.constant(value.value.item(), value.dtype)
            case Position():
                offsets = known(builder, self._offsets(value.at, pack), DType.int64)
                if value.at.is_symbolic:
                    offsets += self._scope.value(self._origin(value.at))
                return offsets.to(value.dtype)
            case Carry():
                state = (
                    carried[value]
                    if value in carried
                    else builder.constant(value.initial, value.dtype)
                )
                for op, operand in value.steps:
                    state = _step(op, state, self._reg(operand))
                carried[value] = state
                return state
        assert isinstance(value, Apply)
        attrs = {
            name: self._scope.value(attribute) if is_symbolic(attribute) else attribute
            for name, attribute in value.attrs.items()
        }
        result = elementwise.LOWERINGS[value.op](
            *_matched(*map(self._reg, value.operands)), **attrs
        )
        if isinstance(result, Reg):
            return result
        assert value.fault is not None
        failed = result.failed
        if failed.lanes > len(pack):
            failed &= builder.first_lanes(len(pack), failed.lanes)
        self._failures.append(Failure(value.fault, failed.any()))
        return result.value

    def _load(self, load: Load, pack: Offsets) -> list[Lane]:
        buffer, offsets = load.source.buffer.storage, self._offsets(load.source.at, pack)
        if _is_static(load.source, load.shift):
            if (load, offsets) not in self._loaded:
                self._loaded[load, offsets] = self._registers.read(buffer, offsets)
            return self._loaded[load, offsets]
        lanes = []
        for first, part in self._addressed(load.source, load.shift, pack):
            lanes += lanes_of(load_elements(first, offsets[part]), len(pack[part]))
        return lanes

    def _addressed(
        self, element: Element, shift: Shift | None, pack: Offsets
    ) -> Iterator[tuple[Pointer, slice]]:
        """The parts of a pack that share a position, each with the address of its offset 0."""
        buffer, value = element.buffer.storage, self._scope.value
        self._registers.release([buffer])
        first = self._registers.address(buffer)
        if element.at.is_symbolic:
            first += value(self._origin(element.at))
        if shift is None:
            yield first, slice(0, len(pack))
            return
        # Graphs check their indices; this only makes sure that none can ever leave the buffer.
        last = self._builder.index(value(shift.length - 1)).to(DType.uint64)
        positions = self._values[shift.position]
        starts = [at for at, lane in enumerate(positions) if not at or lane != positions[at - 1]]
        for start, stop in itertools.pairwise([*starts, len(pack)]):
            position = self._registers.pack([positions[start]]).to(DType.uint64).min(last)
            yield first + position.to(DType.int64) * value(shift.stride), slice(start, stop)

    def _store(self, store: Store, pack: Offsets) -> None:
        """Updates that may share a target are made one at a time."""
        (target, value, step, shift), registers = store, self._registers
        offsets, lanes = self._offsets(target.at, pack), self._values[value]
        if _is_static(target, shift):
            for part in _split(slice(0, len(pack)), len({*offsets}) == len(pack)):
                new = lanes[part]
                if step is not None:
                    old = registers.value(target.buffer.storage, offsets[part])
                    new = lanes_of(_step(step, old, registers.pack(new)), len(new))
                self._write(target, pack[part], new)
            return
        for first, shared in self._addressed(target, shift, pack):
            for part in _split(shared, is_contiguous(offsets[shared])):
                result = registers.pack(lanes[part])
                if step is not None:
                    result = _step(step, load_elements(first, offsets[part]), result)
                (first + offsets[part][0]).store_first(result, len(pack[part]))

    def _write(self, target: Element, pack: Offsets, lanes: Sequence[Lane]) -> None:
        self._registers.write(target.buffer.storage, self._offsets(target.at, pack), lanes)

    def _total(self, reduction: Reduce, terms: list[Reg], folded: list[Offsets] | None) -> Reg:
        """`folded` has the packs of the terms, if their lanes are to be combined too."""
        step, identity = reduction.step, self._builder.constant(reduction.initial, terms[0].dtype)
        is_padded = False
        if folded:
            width = width_for(len(folded[0]))
            spare = [Lane(identity)] * (width - len(folded[-1]))
            last = self._registers.pack([*lanes_of(terms[-1], len(folded[-1])), *spare])
            terms, is_padded = [term.splat(width) for term in (*terms[:-1], last)], bool(spare)
        if step is add and identity.dtype.is_float and not is_padded:
            # A sum of negative zeros is positive. This term has the shortest way through the tree.
            at = (width_for(len(terms)) or 2) // 2 - 1
            terms[at] = _step(step, terms[at], identity)
        while half := width_for(len(terms)) // 2:
            pairs = zip(terms, terms[half:], strict=False)
            terms = [_step(step, *pair) for pair in pairs] + terms[len(terms) - half : half]
        (total,) = terms
        while folded and (half := total.lanes // 2):
            lanes = lanes_of(total, total.lanes)
            total = _step(step, *map(self._registers.pack, (lanes[:half], lanes[half:])))
        return total


def _is_static(element: Element, shift: Shift | None) -> bool:
    """Whether an access's elements are known now, so that they can be in registers."""
    return shift is None and not element.at.is_symbolic


def _split(part: slice, stays_whole: bool) -> list[slice]:
    return [part] if stays_whole else [slice(at, at + 1) for at in range(part.start, part.stop)]


def _matched(*operands: Reg) -> list[Reg]:
    lanes = max(operand.lanes for operand in operands)
    return [operand.splat(lanes) for operand in operands]


def _step(op: Elementwise, first: Reg, second: Reg) -> Reg:
    return elementwise.step(op, *_matched(first, second))

"""One iteration of a loop nest, for one thread: a scalar, or a short vector along one axis."""

from __future__ import annotations

from collections.abc import Iterable

from symgrad.compiler.cuda.block import Block, is_aligned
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
    varying_along,
)
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.builder import Variable
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import is_symbolic
from symgrad.runtime.cuda.driver import VECTOR_BYTES


def is_one_access(element: Element, axis: Axis, lanes: int, block: Block) -> bool:
    """Whether the lanes along an axis lie side by side, at an address that suits their size."""
    buffer, at = element
    return (
        at.stride(axis.name).constant == 1
        and block.multiple(at.at_zero(axis.name)) % lanes == 0
        and is_aligned(buffer)
        and lanes * buffer.dtype.itemsize <= VECTOR_BYTES
    )


class Iteration:
    """The counters are the block's variables. That of `vector` is a multiple of `lanes`."""

    def __init__(self, nest: Nest, block: Block, vector: Axis | None, lanes: int) -> None:
        self._nest, self._block, self._vector, self._lanes = nest, block, vector, lanes
        self._varying = varying_along(nest, vector)
        self.values: dict[Scalar, Reg] = {}
        self.carried: dict[Scalar, Variable] = {}

    def compute(self, body: Iterable[Scalar]) -> None:
        for value in body:
            self.values[value] = self._compute(value)

    def store_results(self) -> None:
        for target, value, step, shift in self._nest.stores:
            result = self.values[value]
            if step is not None:
                result = elementwise.step(step, self.load(target, self._lanes, shift), result)
            self.store(target, result, shift)

    def _compute(self, value: Scalar) -> Reg:
        builder = self._block.builder
        match value:
            case Load() if value.guard:
                return self._guarded_load(value.source, value.guard)
            case Load():
                return self.load(value.source, self._lanes, value.shift)
            case Inside():
                inside = builder.constant(True, DType.bool, self._lanes)
                for counter, low, high in value.ranges:
                    at = self._compute(Position(DType.int64, Index.of(counter)))
                    inside &= True if low is None else at >= self._block.value(low)
                    inside &= True if high is None else at < self._block.value(high)
                return inside
            case Number():
                return builder.constant(value.value.item(), value.dtype, self._lanes)
            case Position():
                first = builder.index(self._block.value(value.at)).to(value.dtype)
                return self._lane_steps(value) + first if self._lanes else first
            case Carry():
                state = self.carried[value].get()
                for op, operand in value.steps:
                    state = elementwise.step(op, state, self.values[operand])
                self.carried[value].set(state)
                return state
            case Apply():
                operands = map(self.values.__getitem__, value.operands)
                attrs = {
                    name: self._block.value(attribute) if is_symbolic(attribute) else attribute
                    for name, attribute in value.attrs.items()
                }
                result = elementwise.LOWERINGS[value.op](*operands, **attrs)
                if isinstance(result, Reg):
                    return result
                assert value.fault is not None
                self._block.report(value.fault, result.failed)
                return result.value

    def _guarded_load(self, element: Element, guard: Inside) -> Reg:
        builder, lanes, inside = self._block.builder, self._lanes, self.values[guard]
        result = builder.variable(builder.constant(0, element.buffer.dtype, lanes))
        if guard not in self._varying:
            with builder.when(inside.lane(0) if lanes else inside):
                result.set(self.load(element, lanes))
            return result.get()
        for lane in range(lanes):
            with builder.when(inside.lane(lane)):
                at = element.at + self._stride(element.at) * lane
                result.set(result.get().with_lane(lane, self.load(element._replace(at=at), SCALAR)))
        return result.get()

    def _lane_steps(self, position: Position) -> Reg:
        builder, lanes = self._block.builder, range(self._lanes)
        stride = self._block.value(self._stride(position.at), position.dtype)
        if isinstance(stride, Reg):
            return builder.vector(lanes, position.dtype) * stride
        return builder.vector([lane * stride for lane in lanes], position.dtype)

    def load(self, element: Element, lanes: int, shift: Shift | None = None) -> Reg:
        place = self._place(element, lanes, shift)
        if isinstance(place, Pointer):
            return place.load_aligned(lanes)
        result = place[0].load().splat(lanes)
        for lane in range(1, len(place)):
            result = result.with_lane(lane, place[lane].load())
        return result

    def store(self, element: Element, value: Reg, shift: Shift | None = None) -> None:
        place = self._place(element, value.lanes, shift)
        if isinstance(place, Pointer):
            place.store_aligned(value)
        else:
            for lane, address in enumerate(place):
                address.store(value.lane(lane))

    def position(self, shift: Shift) -> Reg:
        """Graphs check their indices; this only makes sure that none can ever leave the buffer."""
        position = self.values[shift.position]
        if position.lanes and shift.position not in self._varying:
            position = position.lane(0)
        last = self._block.value(shift.length - 1, DType.uint64)
        return position.to(DType.uint64).min(last).to(DType.int64)

    def _stride(self, at: Index) -> Index:
        return Index() if self._vector is None else at.stride(self._vector.name)

    def _place(self, element: Element, lanes: int, shift: Shift | None) -> Pointer | list[Pointer]:
        """The address of all the lanes together, or else that of each one that differs."""
        first, stride = self._block.address(element), self._stride(element.at)
        value = self._block.value
        if shift is not None:
            distance = self.position(shift) * value(shift.stride)
            if distance.lanes:
                return [first + value(stride * lane) + distance.lane(lane) for lane in range(lanes)]
            first += distance
            element = element._replace(at=element.at + Index.of("shift") * shift.stride)
        if not lanes or (self._vector and is_one_access(element, self._vector, lanes, self._block)):
            return first
        return [first + value(stride * lane) for lane in range(lanes if stride.terms else 1)]

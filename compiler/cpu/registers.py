"""Scalar replacement of small buffers: which register holds each element of straight-line code.

It works as a write-back cache, at compile time. Every buffer keeps its address, but an element is
stored there only if other code is to read it. So a temporary never touches memory, and a copy, a
transpose or a concatenation costs nothing until its elements are packed into a vector.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeAlias

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.sources import constant
from symgrad.runtime.native import Machine

Offsets: TypeAlias = tuple[int, ...]
"""Of the elements that one vector is to hold."""

# Costs are in additions.
_LOAD, _SHUFFLE = 0.5, 1.5
_MOST_SCALARS = 4  # in a cell; more would crowd the registers


class Lane(NamedTuple):
    """Where an element is: a lane of a vector, or else a scalar."""

    reg: Reg
    at: int = 0


def lanes_of(reg: Reg, count: int) -> list[Lane]:
    """The first lanes of a vector. A scalar stands for any number of them."""
    return [Lane(reg, at) for at in range(count)] if reg.lanes else [Lane(reg)] * count


def width_for(count: int) -> int:
    """That of the vector that holds so many elements. Its spare lanes hold any of those."""
    return 1 << (count - 1).bit_length() if count > 1 else SCALAR


def vector_lanes(dtype: DType, machine: Machine) -> int:
    return machine.vector_bits // max(32, dtype.bits)


def chunks(items: Sequence[int], length: int) -> list[Offsets]:
    return [(*items[start : start + length],) for start in range(0, len(items), length)]


def is_contiguous(offsets: Offsets) -> bool:
    return offsets == (*range(offsets[0], offsets[0] + len(offsets)),)


class Registers:
    """Those of one body. Buffers are named by their storage.

    The `results` are stored as soon as they are `settle`d. The `invariants` do not change in the
    body's loop, so their vectors are packed in the `preheader`.
    """

    def __init__(
        self,
        builder: Builder,
        machine: Machine,
        results: Container[Buffer] = (),
        invariants: Container[Buffer] = (),
        preheader: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.builder, self.machine = builder, machine
        self.addresses: dict[Buffer, Callable[[], Pointer]] = {}
        self._results, self._invariants, self._preheader = results, invariants, preheader
        self._held: defaultdict[Buffer, dict[int, Lane]] = defaultdict(dict)
        self._unsaved: defaultdict[Buffer, set[int]] = defaultdict(set)
        self._packed: dict[tuple[Lane, ...], Reg] = {}
        self._hoisted: dict[tuple[Buffer, Offsets], Reg] = {}

    def address(self, buffer: Buffer) -> Pointer:
        return self.addresses[buffer]().to(buffer.dtype)

    def read(self, buffer: Buffer, offsets: Offsets) -> list[Lane]:
        held = self._held[buffer]
        if any(at in held for at in offsets):
            return [held.get(at) or Lane(self._load(buffer, (at,))) for at in offsets]
        if buffer not in self._invariants or _load_cost(offsets) == _LOAD:
            return lanes_of(self._load(buffer, offsets), len(offsets))
        if (buffer, offsets) not in self._hoisted:
            with self._preheader():
                self._hoisted[buffer, offsets] = self._load(buffer, offsets)
        return lanes_of(self._hoisted[buffer, offsets], len(offsets))

    def value(self, buffer: Buffer, offsets: Offsets) -> Reg:
        return self.pack(self.read(buffer, offsets))

    def cost(self, buffer: Buffer, offsets: Offsets) -> float:
        """Of `value`."""
        if _is_constant(buffer):
            return 0
        held = self._held[buffer]
        lanes = tuple([held[at] for at in offsets if at in held])
        if not lanes:
            return _LOAD if buffer in self._invariants else _load_cost(offsets)
        missing = (len(offsets) - len(lanes)) * (_LOAD + _SHUFFLE)
        if lanes in self._packed or _is_whole(lanes):
            return missing
        return missing + _SHUFFLE * max(len({reg for reg, _ in lanes}) - 1, 1)

    def write(self, buffer: Buffer, offsets: Offsets, lanes: Sequence[Lane]) -> None:
        self._held[buffer].update(zip(offsets, lanes, strict=True))
        self._unsaved[buffer].update(offsets)

    def pack(self, lanes: Sequence[Lane]) -> Reg:
        """A vector of these elements, or a scalar if they are all the same one."""
        if (key := (*lanes,)) not in self._packed:
            self._packed[key] = _packed(key)
        return self._packed[key]

    def settle(self) -> None:
        for buffer in [buffer for buffer in self._unsaved if buffer in self._results]:
            self._save(buffer)

    def release(self, buffers: Iterable[Buffer]) -> None:
        """Leaves some buffers in memory alone, for code that reads or writes them there."""
        for buffer in buffers:
            self._save(buffer)
            self._held.pop(buffer, None)

    def lend(self, buffer: Buffer, inner: Registers, argument: Buffer) -> None:
        """Lets a body that only reads a buffer find it where it is."""
        inner._held[argument] = dict(self._held[buffer])
        inner._unsaved[argument] = set(self._unsaved[buffer])

    def _save(self, buffer: Buffer) -> None:
        held, length = self._held[buffer], vector_lanes(buffer.dtype, self.machine)
        for run in _runs(sorted(self._unsaved.pop(buffer, ()))):
            for offsets in chunks(run, length):
                value = self.pack([held[at] for at in offsets])
                (self.address(buffer) + offsets[0]).store_first(value, len(offsets))

    def _load(self, buffer: Buffer, offsets: Offsets) -> Reg:
        if not _is_constant(buffer):
            return load_elements(self.address(buffer), offsets)
        assert buffer.source is not None
        return known(
            self.builder, buffer.source.attrs["array"].flat[[*offsets]].tolist(), buffer.dtype
        )


class Cell:
    """Variables that take a buffer's value across control flow, where LLVM makes phi nodes."""

    def __init__(self, buffer: Buffer, builder: Builder, machine: Machine) -> None:
        is_vector = buffer.size > _MOST_SCALARS and buffer.dtype is not DType.bool
        length = vector_lanes(buffer.dtype, machine) if is_vector else 1
        self._variables = {
            offsets: builder.variable(builder.constant(0, buffer.dtype, width_for(len(offsets))))
            for offsets in chunks(range(buffer.size), length)
        }

    def take(self, registers: Registers, buffer: Buffer) -> None:
        for offsets, variable in self._variables.items():
            variable.set(registers.value(buffer, offsets))

    def give(self, registers: Registers, buffer: Buffer) -> None:
        for offsets, variable in self._variables.items():
            registers.write(buffer, offsets, lanes_of(variable.get(), len(offsets)))

    def scalar(self) -> Reg:
        return self._variables[0,].get()


def known(builder: Builder, values: Sequence[float], dtype: DType) -> Reg:
    if len(values) == 1:
        return builder.constant(values[0], dtype)
    return builder.vector([*values, *[values[0]] * (width_for(len(values)) - len(values))], dtype)


def load_elements(first: Pointer, offsets: Offsets) -> Reg:
    """As `Registers.value`, from memory. It touches no other element."""
    count = len(offsets)
    if count > 1 and is_contiguous(offsets):
        return _packed(lanes_of((first + offsets[0]).load(count), count))
    scalars = {at: Lane((first + at).load()) for at in dict.fromkeys(offsets)}
    return _packed([scalars[at] for at in offsets])


def _is_constant(buffer: Buffer) -> bool:
    return buffer.source is not None and buffer.source.op is constant


def _load_cost(offsets: Offsets) -> float:
    return _LOAD if is_contiguous(offsets) else (_LOAD + _SHUFFLE) * len({*offsets}) - _SHUFFLE


def _is_whole(lanes: Sequence[Lane]) -> bool:
    """Whether they are the first of one register, in order, which then need no instruction."""
    return all(lane == (lanes[0].reg, at) for at, lane in enumerate(lanes))


def _packed(lanes: Sequence[Lane]) -> Reg:
    first, width = lanes[0].reg, width_for(len(lanes))
    if len({*lanes}) == 1:
        return first.lane(lanes[0].at) if first.lanes else first
    if first.lanes == width and _is_whole(lanes):
        return first
    lanes = [*lanes, *[lanes[-1]] * (width - len(lanes))]
    result: Reg | None = None
    for source in sorted(dict.fromkeys(reg for reg, _ in lanes), key=lambda reg: not reg.lanes):
        places = {place: at for place, (reg, at) in enumerate(lanes) if reg is source}
        if source.lanes:
            part = source.shuffle(
                [places.get(place, place % source.lanes) for place in range(width)]
            )
            blend = [place + width * (place in places) for place in range(width)]
            result = part if result is None else result.shuffle(blend, part)
        elif result is None:
            result = source.splat(width)
        else:
            for place in places:
                result = result.with_lane(place, source)
    assert result is not None
    return result


def _runs(offsets: Sequence[int]) -> Iterator[list[int]]:
    for _, run in itertools.groupby(enumerate(offsets), lambda pair: pair[1] - pair[0]):
        yield [offset for _, offset in run]

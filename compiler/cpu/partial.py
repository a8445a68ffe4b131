"""Vector loads and stores for the tail of a row, where only some lanes are in bounds."""

from __future__ import annotations

from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.runtime.native import Machine


class WholeVector:
    """Unmasked loads and stores, with the interface of `PartialVector`."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes

    def load(self, source: Pointer) -> Reg:
        return source.load(self.lanes)

    def store(self, target: Pointer, value: Reg) -> None:
        target.store(value)


class PartialVector:
    """Loads and stores that touch only the first `count` (one or more) of `lanes` elements.

    Without masked instructions, LLVM would branch for each lane. On such processors the spare lanes
    alias the last element instead, so store only values computed lanewise from partial loads and
    splats.
    """

    def __init__(self, count: Reg, lanes: int, machine: Machine) -> None:
        builder = count.builder
        self.lanes = lanes
        self._mask: Reg | None = None
        self._offsets: list[Reg] = []
        if machine.vector_bits > 128:
            self._mask = builder.first_lanes(count, lanes)
        else:
            self._offsets = [(count - 1).min(lane) for lane in range(lanes)]

    def load(self, source: Pointer) -> Reg:
        if self._mask is not None:
            return source.load(self.lanes, self._mask)
        vector = source.load().splat(self.lanes)
        for lane in range(1, self.lanes):
            element = (source + self._offsets[lane]).load()
            text = f"insertelement {vector.typed}, {element.typed}, i32 {lane}"
            vector = source.builder.emit(vector.dtype, self.lanes, text)
        return vector

    def store(self, target: Pointer, value: Reg) -> None:
        if self._mask is not None:
            target.store(value, self._mask)
        for lane, offset in enumerate(self._offsets):
            (target + offset).store(value.lane(lane))

"""The addresses and sizes that commands name, as LLVM values."""

from __future__ import annotations

from collections.abc import Callable

from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.runtime.commands import Assign, Place


class Bases:
    """The table of base addresses. Those that commands assign are locals, and so registers."""

    def __init__(
        self,
        builder: Builder,
        given: Callable[[int], Pointer],
        table: SizeTable,
        sizes: Callable[[], Pointer],
    ) -> None:
        self._builder, self._given, self._table, self._sizes = builder, given, table, sizes
        self._locals: dict[int, Pointer] = {}

    def address(self, place: Place) -> Pointer:
        local = self._locals.get(place.base)
        base = self._given(place.base) if local is None else local.load_pointer(DType.uint8)
        return base + self.size(place.offset) if place.offset else base

    def size(self, size: Index | int | str) -> Reg:
        """A number, a symbolic length or one of its atoms."""
        if (position := self._table.place(size)) is None:
            return self._builder.constant(int(Index.of(size)))
        return (self._sizes() + position).load()

    def truth(self, place: Place) -> Reg:
        return self.address(place).to(DType.bool).load()

    def assign(self, command: Assign) -> None:
        addresses = {base: self.address(place) for base, place in command.bases.items()}
        for base, address in addresses.items():
            self.point(base, address)

    def point(self, base: int, address: Pointer) -> None:
        if base not in self._locals:
            self._locals[base] = Pointer(self._builder, DType.int64, self._builder.allocate("ptr"))
        self._locals[base].store_pointer(address)

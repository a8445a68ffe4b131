"""What a kernel's stages can refer to, as LLVM values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from symgrad.compiler.kernel.loops import Element
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.indices import index_value
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.runtime.native import Machine


class Variables(dict[str, Reg]):
    """Fetches the atoms of symbolic lengths as they are needed, ahead of all loops."""

    def __init__(self, builder: Builder, fetch: Callable[[str], Reg]) -> None:
        self._builder, self._fetch = builder, fetch

    def __missing__(self, atom: str) -> Reg:
        with self._builder.prologue():
            self[atom] = self._fetch(atom)
        return self[atom]


@dataclass
class Scope:
    builder: Builder
    machine: Machine
    pointers: dict[Buffer, Pointer]
    status: Pointer
    first_fault: Reg
    """The status that stands for the kernel's first fault."""
    variables: dict[str, Reg] = field(default_factory=dict)
    follows_a_tile: Reg | None = None
    """Whether this task has run a tile already."""

    def value(self, index: Index | int) -> Reg | int:
        return index_value(Index.of(index), self.variables)

    def address(self, element: Element) -> Pointer:
        return self.pointers[element.buffer] + self.value(element.at)

    def report(self, fault: int, failed: Reg) -> None:
        """The greatest status wins, so which fault is reported does not depend on timing."""
        with self.builder.when(failed.any()):
            code = self.first_fault + fault
            self.builder.assign(f"atomicrmw umax {self.status.typed}, {code.typed} monotonic")

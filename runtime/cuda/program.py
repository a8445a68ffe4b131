"""A compiled program for a device: all that the runtime needs to run it, and that the cache keeps.

Its commands' slots are the arguments, the parameters, the outputs and the constants.

Whatever may depend on a symbolic length is held as a position in a *table* of integers: the
outputs' shapes, `arena_bytes`, the numbers of each `Setup`, and the commands' offsets, trip
counts and message lengths. So a new shape needs only a new table.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.dtypes import Array
from symgrad.runtime.commands import Commands
from symgrad.runtime.cuda.driver import Setup
from symgrad.runtime.program import ArraySpec, Fault


class Binding(NamedTuple):
    """Host code that fills the table for a call's lengths (see `symgrad.runtime.program`)."""

    source: str
    """LLVM IR that defines `symgrad_bind`."""
    table_length: int


@dataclass(frozen=True, eq=False)
class DeviceProgram:
    arguments: tuple[ArraySpec, ...]
    parameters: tuple[ArraySpec, ...]
    updated: frozenset[int]
    """Which of the parameters it writes."""
    outputs: tuple[ArraySpec, ...]
    constants: tuple[Array, ...]
    arena_bytes: int
    setups: tuple[Setup, ...]
    """A launch's `kernel` is a position among these."""
    computing: Commands
    """Everything that can fail. No parameter is written."""
    overwriting: Commands
    """From the first kernel that writes a parameter."""
    bases: int
    faults: tuple[Fault, ...]
    table: tuple[int, ...] | Binding

    @property
    def commands(self) -> Commands:
        """They have no `Copy`: kernels make those, since only a kernel can look at the status."""
        return self.computing + self.overwriting

    def in_slot_order(
        self, transient: Sequence[int], parameters: Sequence[int], constants: Sequence[int]
    ) -> list[int]:
        """The addresses of the slots, the arena and the status.

        `transient` has those that may change with every call: the arguments', the outputs', the
        arena's and the status's.
        """
        count = len(self.arguments)
        return [*transient[:count], *parameters, *transient[count:-2], *constants, *transient[-2:]]

"""A compiled program for a device: all that the runtime needs to run it, and that the cache keeps.

The slots of its procedure are the arguments, the parameters, the outputs and the constants.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.dtypes import Array
from symgrad.runtime.commands import Procedure
from symgrad.runtime.cuda.driver import Extent, Kernel
from symgrad.runtime.program import ArraySpec, Fault


class Setup(NamedTuple):
    """What `Driver.prepare` takes."""

    kernel: Kernel
    blocks: int
    extents: tuple[Extent, ...]
    sizes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DeviceProgram:
    arguments: tuple[ArraySpec, ...]
    parameters: tuple[ArraySpec, ...]
    updated: frozenset[int]
    """Which of the parameters it writes."""
    outputs: tuple[ArraySpec, ...]
    constants: tuple[Array, ...]
    arena_bytes: int
    setups: dict[int, Setup]
    """For each kernel that the procedure launches."""
    procedure: Procedure
    faults: tuple[Fault, ...]

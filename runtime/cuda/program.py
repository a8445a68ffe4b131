"""A compiled program for a device: all that the runtime needs to run it, and that the cache keeps.

A run has a table of addresses, its bases. The first are those of the arguments, the parameters, the
outputs, the constants and the arena, in that order. Loops set the others, trip by trip.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symgrad.ir.dtypes import Array
from symgrad.runtime.cuda.driver import Extent, Kernel
from symgrad.runtime.mpi import Message
from symgrad.runtime.program import ArraySpec, Fault


class Place(NamedTuple):
    """An address: so many bytes past one of the bases."""

    base: int
    offset: int = 0


class Setup(NamedTuple):
    """What `Driver.prepare` takes."""

    kernel: Kernel
    blocks: int
    extents: tuple[Extent, ...]
    sizes: tuple[int, ...]


class Launch(NamedTuple):
    setup: int
    buffers: tuple[Place, ...]
    first_fault: int
    """Where the kernel's faults begin among the program's."""


class Copy(NamedTuple):
    target: Place
    source: Place
    nbytes: int


class Check(NamedTuple):
    """Waits for the status, and ends the run if a kernel has reported a fault."""


class AllReduce(NamedTuple):
    """Passes through the host, since few builds of MPI can reach a device's memory."""

    target: Place
    source: Place
    message: Message


class Branch(NamedTuple):
    predicate: Place
    if_true: Actions
    if_false: Actions


class Carry(NamedTuple):
    """A value that passes from trip to trip, in `result` and `spare` by turns."""

    read: int
    """The base at which the body finds it."""
    written: int
    """The base at which the body leaves the next one."""
    initial: Place
    result: Place
    spare: Place
    nbytes: int


class Rows(NamedTuple):
    """A stacked array, of which each trip finds one row at `base`.

    Rows are as aligned as kernels expect: if one fills whole vectors, so does the stack.
    """

    base: int
    stack: Place
    nbytes: int


class Loop(NamedTuple):
    length: int | None
    """With none, it goes on for as long as the first carried value is true."""
    reverse: bool
    carries: tuple[Carry, ...]
    rows: tuple[Rows, ...]
    body: Actions


Action: TypeAlias = Launch | Copy | Check | AllReduce | Branch | Loop
Actions: TypeAlias = tuple[Action, ...]


@dataclass(frozen=True, eq=False)
class DeviceProgram:
    arguments: tuple[ArraySpec, ...]
    parameters: tuple[ArraySpec, ...]
    updated: frozenset[int]
    """Which of the parameters it writes."""
    outputs: tuple[ArraySpec, ...]
    constants: tuple[Array, ...]
    arena_bytes: int
    loop_bases: int
    setups: tuple[Setup, ...]
    actions: Actions
    """Those before the first that writes a parameter."""
    committing: Actions
    """The rest. Once they have begun, only a fault from before them may stop them."""
    faults: tuple[Fault, ...]

"""The buffer-level IR: launches, copies, branches and loops over a table of base addresses.

A plan is lowered to this once (`symgrad.compiler.plan.lowering`). The CPU compiles it into an entry
point, eager steps encode it as a table, and a GPU's host interprets it.

The first bases are the addresses of the plan's slots, and the next is the arena's. Commands assign
the others, which point at the current rows and carries of loops.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from symgrad.ir.dtypes import DType
from symgrad.runtime.mpi import Message


class Place(NamedTuple):
    """An address: so many bytes past one of the bases."""

    base: int
    offset: int = 0

    def plus(self, nbytes: int) -> Place:
        return Place(self.base, self.offset + nbytes)


class Launch(NamedTuple):
    kernel: int
    """Its position among the plan's `all_launches`."""
    buffers: tuple[Place, ...]
    first_fault: int
    """Where the kernel's faults begin among the program's."""


class Copy(NamedTuple):
    """The two ranges are disjoint, or else the same."""

    target: Place
    source: Place
    nbytes: int


class Assign(NamedTuple):
    """Points each base at a place. All the places are evaluated first, so bases can swap."""

    bases: dict[int, Place]


class AllReduce(NamedTuple):
    """Made by a GPU's host, since few builds of MPI can reach a device's memory."""

    target: Place
    source: Place
    message: Message


class Site(NamedTuple):
    """What control flow stands for, for a back end that keeps buffers in registers."""

    op: int
    """Its position among the plan's `control_ops`."""
    buffers: tuple[Place, ...]


class Dense(NamedTuple):
    """An array in row-major order."""

    place: Place
    shape: tuple[int, ...]
    dtype: DType


class Callback(NamedTuple):
    """Runs a `PythonFunction` on the calling thread. If that raises, so does the call."""

    function: int
    operands: tuple[Dense, ...]
    results: tuple[Dense, ...]
    site: Site


class Branch(NamedTuple):
    predicate: Place
    if_true: Commands
    if_false: Commands
    site: Site


class Tape(NamedTuple):
    """A stack of rows that grows as a loop records it. The loop's `advance` moves its base."""

    base: int
    """Where the rows end: those recorded so far, or those still to be replayed."""
    row_bytes: int
    handle: Place
    """Two int64s that the recording loop leaves: where the rows end, and how many they are."""


class Loop(NamedTuple):
    """Runs `body` and then `advance`, over and over."""

    limit: int | Place | None
    """The trip count, or a bool to test before each iteration, or `None` if it replays tapes."""
    body: Commands
    advance: Assign
    site: Site
    is_tiled: bool = False
    """Whether the body is one launch, each task of which can run all the iterations by itself."""
    replayed: tuple[Tape, ...] = ()
    recorded: tuple[Tape, ...] = ()
    """Each starts empty, and has room for one more row before each iteration."""


Command: TypeAlias = Launch | Copy | Assign | AllReduce | Callback | Branch | Loop
Commands: TypeAlias = tuple[Command, ...]


class Procedure(NamedTuple):
    """One call, in three parts that run in turn. It writes all of its parameters or none."""

    computing: Commands
    """Everything that can fail. No parameter is written."""
    overwriting: Commands
    """From the first kernel that writes a parameter in place."""
    commits: tuple[Copy, ...]
    """Copies of the other next values to their parameters."""
    arena: int
    """Which base is the arena's."""
    bases: int
    """How many there are."""

    @property
    def commands(self) -> Commands:
        return self.computing + self.overwriting + self.commits


def nested_commands(commands: Commands) -> Iterator[Command]:
    for command in commands:
        yield command
        if isinstance(command, Branch):
            yield from nested_commands(command.if_true + command.if_false)
        elif isinstance(command, Loop):
            yield from nested_commands(command.body)

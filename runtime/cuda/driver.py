"""What the runtime asks of a GPU. NVIDIA's driver and the simulator both provide it.

A kernel is a module of LLVM IR for the NVPTX target, with one function in it:

    define ptx_kernel void @name(ptr %status, i64 %ticket, ptr %b0, ..., i64 %n0, ...)

Blocks and grids have one dimension. The buffers come first, and then the sizes. A buffer is aligned
to its element, and to `VECTOR_BYTES` if its size is a multiple of that.

`status` points at a uint64 that starts each call as `NO_FAULT`. A kernel whose fault k occurs
lowers it to `ticket + k` with an atomic minimum, and carries on with harmless values. Tickets rise
from launch to launch, so the first fault wins. A kernel that overwrites a parameter does nothing
unless the status is still `NO_FAULT`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from symgrad.ir.dtypes import Array

WARP = 32
VECTOR_BYTES = 16
SHARED_BYTES = 48 << 10
"""The shared memory that a block may declare on any GPU."""
NO_FAULT = 2**64 - 1


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    threads: int
    """Threads per block: a multiple of `WARP`."""
    atoms: tuple[str, ...] = field(default=(), compare=False)
    """For the compiler: the symbolic lengths that one launch passes as its last sizes."""


class Extent(NamedTuple):
    """How much of a buffer a launch may touch, and whether it may write there."""

    nbytes: int
    is_written: bool


class Setup(NamedTuple):
    """A launch. Its numbers, the extents' too, are positions in a table that each call supplies."""

    kernel: Kernel
    blocks: int
    extents: tuple[Extent, ...]
    sizes: tuple[int, ...]


def tabulated(
    kernel: Kernel, blocks: int, extents: Sequence[Extent], sizes: Sequence[int]
) -> tuple[Setup, list[int]]:
    """The setup and the table of a launch whose numbers are known."""
    table = [blocks, *(extent.nbytes for extent in extents), *sizes]
    placed = tuple(Extent(at, extent.is_written) for at, extent in enumerate(extents, 1))
    return Setup(kernel, 0, placed, (*range(1 + len(extents), len(table)),)), [*map(int, table)]


class Allocation(Protocol):
    """Device memory, aligned to 256 bytes. It is freed when this object is dropped."""

    @property
    def address(self) -> int: ...


Launcher: TypeAlias = Callable[[int, int, Sequence[int], Sequence[int]], None]
"""Queues a kernel, given the status's address, a ticket, the buffers' addresses and the table."""


class Driver(Protocol):
    """One device with one stream. Work runs in the order in which it was queued."""

    @property
    def description(self) -> str:
        """The kind of card."""

    def current(self) -> AbstractContextManager[None]:
        """Lets this thread use the device. Every other method is called inside it. It nests."""

    def allocate(self, nbytes: int) -> Allocation:
        """Raises `MemoryError` if the device has too little left."""

    def upload(self, target: int, source: Array) -> None:
        """Queues a copy of a C-contiguous array, which the caller may change at once."""

    def download(self, target: Array, source: int) -> None:
        """Waits for all that is queued, and fills a C-contiguous array."""

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queues a copy between ranges that do not overlap."""

    def fill(self, target: int, byte: int, nbytes: int) -> None: ...

    def load(self, kernels: Sequence[Kernel]) -> None:
        """Compiles and loads the kernels that are not loaded yet."""

    def prepare(self, setup: Setup) -> Launcher:
        """Its kernel must have been loaded."""

    def synchronize(self) -> None: ...

"""What the runtime asks of a GPU. NVIDIA's driver and the simulator both provide it.

A kernel is a module of LLVM IR for the NVPTX target, with one function in it:

    define ptx_kernel void @name(ptr %status, i64 %ticket, ptr %b0, ..., i64 %n0, ...)

Blocks and grids have one dimension. The buffers come first, and then the sizes. A buffer is aligned
to its element, and to `VECTOR_BYTES` if its size is a multiple of that.

`status` points at a uint64 that starts each call as `NO_FAULT`. A kernel whose fault k occurs
lowers it to `ticket + k` with an atomic minimum, and carries on with harmless values. Tickets rise
by `LAUNCH_TICKETS` from launch to launch, and by `ITERATION_TICKETS` in a kernel's own loop, so the
first fault wins. A kernel that overwrites a parameter does nothing unless the status is `NO_FAULT`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from symgrad.ir.dtypes import Array

WARP = 32
VECTOR_BYTES = 16
ALLOCATION_ALIGNMENT = 256
SHARED_BYTES = 48 << 10
"""The shared memory that a block may declare on any GPU."""
NO_FAULT = 2**64 - 1
ITERATION_TICKETS = 1 << 20
LAUNCH_TICKETS = 1 << 40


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
    """Device memory, aligned to `ALLOCATION_ALIGNMENT`. It is freed when this object is dropped."""

    @property
    def address(self) -> int: ...


class KernelCall(NamedTuple):
    """A launch, with the addresses of its status and buffers, and its setup's table."""

    setup: Setup
    status: int
    ticket: int
    buffers: Sequence[int]
    table: Sequence[int]

    @property
    def arguments(self) -> list[int]:
        """As the kernel takes them."""
        sizes = [self.table[size] for size in self.setup.sizes]
        return [self.status, self.ticket, *self.buffers, *sizes]


class Graph(Protocol):
    """Launches that run one after another, and are queued together. It keeps no memory alive."""

    def repoint(self, pointers: Iterable[tuple[int, int, int]], base: int) -> None:
        """Each pointer is a launch, its numbered argument, and the offset from `base` to give that.

        Queued work keeps the old addresses.
        """

    def launch(self) -> None: ...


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

    def start_upload(self, target: int, source: Array) -> None:
        """A quicker `upload`, whose array is in use until a wait, or until `finish_uploads`."""

    def finish_uploads(self, sources: Iterable[Array]) -> None:
        """Waits, if the copy of any of these arrays may not have read it yet."""

    def download(
        self, transfers: Sequence[tuple[Array, int]], scalars: Sequence[tuple[int, int]] = ()
    ) -> list[bytes]:
        """Waits for all that is queued, and fills each C-contiguous array from its address.

        It gives the bytes of a few `scalars`, each an address and a size, which is quicker.
        """

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queues a copy between ranges that do not overlap."""

    def fill(self, target: int, byte: int, nbytes: int) -> None: ...

    def load(self, kernels: Sequence[Kernel]) -> None:
        """Compiles and loads the kernels that are not loaded yet."""

    def launch(self, call: KernelCall) -> None:
        """Queues a kernel that has been loaded."""

    def graph(self, calls: Sequence[KernelCall]) -> Graph: ...

    def synchronize(self) -> None: ...

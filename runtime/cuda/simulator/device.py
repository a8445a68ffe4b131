"""The `Driver` of the "cuda-sim" target."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.runtime.cuda.driver import SHARED_BYTES, WARP, Kernel, KernelCall
from symgrad.runtime.cuda.simulator.launch import launch
from symgrad.runtime.cuda.simulator.linking import linked
from symgrad.runtime.cuda.simulator.memory import Block, Memory
from symgrad.runtime.cuda.simulator.reports import MAX_THREADS, Region, SimulatorError
from symgrad.runtime.locks import ForkSafeLock

_MAX_BLOCKS = 2**31 - 1
_MAX_ARGUMENTS = 4096 // 8
_STATUS_BYTES = 8


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise SimulatorError(complaint)


def _bytes_of(array: Array) -> Array:
    _require(array.flags.c_contiguous, "an array that is copied must be C-contiguous")
    return np.asarray(array).reshape(-1).view(np.uint8)


class Simulator:
    """Runs GPU kernels on the host, and raises `SimulatorError` where a GPU might go wrong.

    Work is done as it is queued. `capacity` limits the bytes of memory. Blocks and threads take
    their turns from the first to the last, or the other way if `descending`.
    """

    description = "simulated GPU"

    def __init__(self, capacity: int | None = None, descending: bool = False) -> None:
        self._memory = Memory(capacity)
        self._descending = descending
        self._loaded: set[int] = set()  # hashes, since keeping the sources would leak memory
        self._lock = ForkSafeLock()
        self._local = threading.local()

    @contextmanager
    def current(self) -> Iterator[None]:
        was_current = getattr(self._local, "is_current", False)
        self._local.is_current = True
        try:
            yield
        finally:
            self._local.is_current = was_current

    def _in_use(self) -> ForkSafeLock:
        is_current = getattr(self._local, "is_current", False)
        _require(is_current, "the device is used by a thread that has not made it current")
        return self._lock

    def allocate(self, nbytes: int) -> Block:
        with self._in_use():
            return self._memory.allocate(nbytes)

    def upload(self, target: int, source: Array) -> None:
        with self._in_use():
            self._memory.view(target, source.nbytes, "an upload's target")[:] = _bytes_of(source)

    start_upload = upload

    def finish_uploads(self, sources: Iterable[Array]) -> None:
        self._in_use()

    def download(
        self, transfers: Sequence[tuple[Array, int]], scalars: Sequence[tuple[int, int]] = ()
    ) -> list[bytes]:
        with self._in_use():
            for target, at in transfers:
                _bytes_of(target)[:] = self._memory.view(at, target.nbytes, "a download's source")
            return [
                self._memory.view(*scalar, "a download's source").tobytes() for scalar in scalars
            ]

    def copy(self, target: int, source: int, nbytes: int) -> None:
        with self._in_use():
            _require(abs(target - source) >= nbytes, "a copy's source and target overlap")
            values = self._memory.view(source, nbytes, "a copy's source")
            self._memory.view(target, nbytes, "a copy's target")[:] = values

    def fill(self, target: int, byte: int, nbytes: int) -> None:
        with self._in_use():
            self._memory.view(target, nbytes, "a fill's target")[:] = byte

    def load(self, kernels: Sequence[Kernel]) -> None:
        with self._in_use():
            for kernel in kernels:
                _require(
                    kernel.threads in range(WARP, MAX_THREADS + 1, WARP),
                    f"kernel {kernel.name} cannot have blocks of {kernel.threads} threads",
                )
                shared_bytes = linked(kernel).thread.shared_bytes
                _require(
                    shared_bytes <= SHARED_BYTES,
                    f"kernel {kernel.name} declares {shared_bytes:,} bytes of shared memory, "
                    f"and a block may have {SHARED_BYTES:,}",
                )
                self._loaded.add(hash(kernel))

    def launch(self, call: KernelCall) -> None:
        (kernel, blocks, extents, sizes), status_address, ticket, addresses, table = call
        title = f"kernel {kernel.name}"
        _require(hash(kernel) in self._loaded, f"{title} has not been loaded")
        code = linked(kernel)
        status_name, *names = code.thread.pointers
        _require(
            (len(extents), len(addresses), len(sizes))
            == (len(names), len(names), code.thread.sizes),
            f"{title} takes {len(names)} buffers and {code.thread.sizes} sizes, "
            f"and is given {len(addresses)} and {len(sizes)}",
        )
        count = len(call.arguments)
        _require(count <= _MAX_ARGUMENTS, f"{title} cannot have {count} arguments")
        blocks, numbers = table[blocks], [table[size] for size in sizes]
        _require(0 < blocks <= _MAX_BLOCKS, f"{title} cannot have a grid of {blocks} blocks")
        status = Region(status_name, status_address, _STATUS_BYTES, True)
        buffers = [
            Region(name, address, table[extent.nbytes], extent.is_written)
            for name, address, extent in zip(names, addresses, extents, strict=True)
        ]
        with self._in_use():
            for name, address, nbytes, _ in (status, *buffers):
                self._memory.view(address, nbytes, f"{name} of {title}")
            launch(code, blocks, status, ticket, buffers, numbers, self._descending)

    def graph(self, calls: Sequence[KernelCall]) -> _Graph:
        self._in_use()
        return _Graph(self, calls)

    def synchronize(self) -> None:
        self._in_use()


class _Graph:
    """As in CUDA, a node holds its arguments by value, so a stale address is a stray access."""

    def __init__(self, simulator: Simulator, calls: Sequence[KernelCall]) -> None:
        self._simulator, self._calls = simulator, [*map(_by_value, calls)]

    def repoint(self, pointers: Iterable[tuple[int, int, int]], base: int) -> None:
        for position, argument, offset in pointers:
            call = self._calls[position]
            arguments = [call.status, call.ticket, *call.buffers]
            arguments[argument] = base + offset
            status, ticket, *buffers = arguments
            self._calls[position] = KernelCall(call.setup, status, ticket, buffers, call.table)

    def launch(self) -> None:
        for call in self._calls:
            self._simulator.launch(call)


def _by_value(call: KernelCall) -> KernelCall:
    return call._replace(buffers=(*call.buffers,), table=(*call.table,))

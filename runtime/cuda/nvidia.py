"""A real GPU as a `Driver`, through pycuda."""

from __future__ import annotations

import gc
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.errors import CompilerError, InputError
from symgrad.runtime import dlpack, native
from symgrad.runtime.buffers import address_of
from symgrad.runtime.cuda import installation
from symgrad.runtime.cuda.contexts import Current
from symgrad.runtime.cuda.driver import Allocation, Graph, Kernel, KernelCall
from symgrad.runtime.cuda.libcuda import (
    LAUNCH_GRAPH,
    OUT_OF_MEMORY,
    UPDATE_NODE,
    DriverError,
    GraphHandles,
    Grid,
    Home,
    Libcuda,
)
from symgrad.runtime.cuda.pool import Pool
from symgrad.runtime.cuda.ptx import to_ptx
from symgrad.runtime.processors import thread_count

_MOST_BYTES = 1 << 62
_STAGING_BYTES = 1 << 20


class NvidiaDriver:
    """It works in the primary context, which other libraries use too, so memory can be shared."""

    def __init__(self, number: int) -> None:
        self._cuda, self._library, device, self.architecture = installation.find_card(number)
        self.number = number
        self._name, self.description = f"cuda:{number}", str(device.name())
        try:
            self._context = device.retain_primary_context()
        except self._cuda.Error as problem:
            raise InputError(
                f"{self._name!r} ({self.description}) could not be opened ({problem}): "
                "see with nvidia-smi whether another process has filled or reserved it"
            ) from None
        # pycuda's destructors need the context current, which it is not at exit or after a fork.
        native.keep_forever(self)
        self._current = Current(self._context)
        with self._current:
            # A stream without flags synchronises with the default stream, which most libraries use.
            self._stream = self._cuda.Stream()
            self._idle_stagings = [self._new_staging()]
        self.stream_handle = int(self._stream.handle)
        self._pool = Pool(self._cuda.mem_alloc, self.synchronize)
        self._functions: dict[Kernel, int] = {}
        self._unused_graphs: deque[GraphHandles] = deque()
        self._loading = threading.Lock()
        self._loans: deque[tuple[int, object]] = deque()
        self._releasing = threading.RLock()
        # What finalisers leave here, since they may run in any thread, or after a fork.
        self._dropped_imports: deque[object] = deque()
        self._dropped_exports: deque[object] = deque()

    def _new_staging(self) -> memoryview:
        staging = self._cuda.pagelocked_empty(_STAGING_BYTES, np.uint8)
        native.keep_forever(staging)
        return memoryview(staging)

    def current(self) -> AbstractContextManager[None]:
        return self._current

    def allocate(self, nbytes: int) -> Allocation:
        if self._loans or self._dropped_imports or self._dropped_exports:
            self._release_shared_memory()
        if nbytes < _MOST_BYTES:
            try:
                return self._pool.take(int(nbytes))
            except self._cuda.MemoryError:
                gc.collect()
                self.release_memory()
            with suppress(self._cuda.MemoryError):
                return self._pool.take(int(nbytes))
        free, total = self._cuda.mem_get_info()
        raise MemoryError(
            f"{self._name!r} ({self.description}) has too little memory: {nbytes:,} bytes are "
            f"needed, and {free:,} of {total:,} are free. Use a smaller batch, give compile a "
            "memory_limit, or stop what else runs on it"
        )

    def release_memory(self) -> None:
        """Returns the pool's idle blocks to the driver."""
        self._release_shared_memory()
        self._pool.release()
        self._drop_unused_graphs()

    def upload(self, target: int, source: Array) -> None:
        try:
            self.start_upload(target, source)
        finally:
            self.finish_uploads([source])

    def start_upload(self, target: int, source: Array) -> None:
        if source.size:
            self._cuda.memcpy_htod_async(target, source, self._stream)

    def finish_uploads(self, sources: Iterable[Array]) -> None:
        """Pageable memory is read at once, but page-locked memory only when the stream gets there.

        Only the driver can tell which is which, since any array may be locked where it lies.
        """
        if any(x.size and self._library.home_of(address_of(x)) for x in sources):
            self.synchronize()

    def download(
        self, transfers: Sequence[tuple[Array, int]], scalars: Sequence[tuple[int, int]] = ()
    ) -> list[bytes]:
        """A copy to pageable memory blocks, so small arrays come through page-locked memory.

        Each download has its own. With a lock, a signal handler that saves a checkpoint during the
        wait would deadlock.
        """
        copy, stream = self._cuda.memcpy_dtoh_async, self._stream
        spaces, staged, used = [], [], 0
        try:
            staging = self._idle_stagings.pop()
        except IndexError:
            staging = self._new_staging()
        try:
            for source, nbytes in scalars:
                spaces.append(space := staging[used : used + nbytes])
                copy(space, source, stream)
                used += nbytes
            for target, source in transfers:
                if used + (nbytes := target.nbytes) > _STAGING_BYTES:
                    copy(target, source, stream)
                elif nbytes:
                    staged.append((target, space := staging[used : used + nbytes]))
                    copy(space, source, stream)
                    used += nbytes
            stream.synchronize()
            for target, space in staged:
                target[...] = np.ndarray(target.shape, target.dtype, space)
            found = [space.tobytes() for space in spaces]
        finally:
            self._idle_stagings.append(staging)
        if self._loans or self._dropped_imports:
            self._release_finished_loans()
        return found

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            self._cuda.memcpy_dtod_async(target, source, int(nbytes), self._stream)

    def fill(self, target: int, byte: int, nbytes: int) -> None:
        if nbytes:
            self._cuda.memset_d8_async(target, byte, int(nbytes), self._stream)

    def load(self, kernels: Sequence[Kernel]) -> None:
        with self._loading:
            new = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._functions]
            with ThreadPoolExecutor(thread_count()) as threads:  # the driver compiles as it loads
                functions = threads.map(self._function, new, to_ptx(new, self.architecture))
                self._functions.update(zip(new, functions, strict=True))

    def _function(self, kernel: Kernel, ptx: str) -> int:
        try:
            with self._current:
                return self._library.function(ptx, kernel.name)
        except DriverError as problem:
            if problem.code == OUT_OF_MEMORY:
                raise MemoryError(
                    f"{self._name!r} has too little memory to load a kernel"
                ) from None
            log = "".join(getattr(problem, "__notes__", ()))
            raise CompilerError(
                f"the driver rejected the PTX of a kernel: {problem}\n{log}"
            ) from None

    def _grid(self, call: KernelCall) -> Grid:
        kernel, blocks, _, _ = call.setup
        return Grid(self._functions[kernel], call.table[blocks], kernel.threads, call.arguments)

    def launch(self, call: KernelCall) -> None:
        self._library.launch(self._grid(call), self.stream_handle)

    def graph(self, calls: Sequence[KernelCall]) -> Graph:
        self._drop_unused_graphs()
        grids = [*map(self._grid, calls)]
        try:
            handles = self._library.chain(grids)
        except DriverError as problem:
            if problem.code == OUT_OF_MEMORY:
                raise MemoryError(f"{self._name!r} has too little memory for a graph") from None
            raise
        graph = _Graph(self._library, handles, self.stream_handle, grids)
        # A finaliser may run in any thread, or after a fork, so it must not call the driver.
        weakref.finalize(graph, self._unused_graphs.append, handles)
        return graph

    def _drop_unused_graphs(self) -> None:
        with self._releasing:
            while self._unused_graphs:
                self._library.drop_graph(self._unused_graphs.pop())

    def synchronize(self) -> None:
        self._stream.synchronize()
        self._release_finished_loans()

    def home_of(self, address: int) -> Home | None:
        return self._library.home_of(address)

    def can_reach(self, home: Home) -> bool:
        """Whether kernels may use memory that is on this device."""
        return home.context in (None, self._context.handle)

    @contextmanager
    def borrowing(self, owner: object, stream: int | None) -> Iterator[None]:
        """Lets work be queued on another library's memory, which that uses on `stream`.

        The work comes after all that is on that stream now, and before all that follows. `owner`
        is kept alive until it is done. The host waits for none of this.
        """
        others = [] if stream in (None, self.stream_handle) else [stream or 0]
        with self._current:
            for other in others:
                self._library.order(other, self.stream_handle)
        try:
            yield
        finally:
            with self._current:
                for other in others:
                    self._library.order(self.stream_handle, other)
                self._loans.append((self._library.mark(self.stream_handle), owner))
                self._release_finished_loans()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Like `borrowing`, for an unknown stream: waits for all work before, and ours after."""
        with self._current:
            self._context.synchronize()
        try:
            yield
        finally:
            with self._current:
                self.synchronize()

    def lent(self, owner: object, stream: int | None) -> object:
        """Makes another library's `stream` wait for our work, and gives a handle on our memory.

        A library may drop that while its own work is queued, so the memory is not reused at once.
        The default stream needs neither step, since ours is always in step with it.
        """
        if stream in (*dlpack.DEFAULT_STREAMS, self.stream_handle):
            return owner
        if stream != dlpack.UNORDERED:
            with self._current:
                self._library.order(self.stream_handle, stream or 0)
        return _Handle(owner, self._dropped_exports)

    def kept(self, owner: object) -> object:
        """A handle on another library's memory, which outlives the work queued while it is held."""
        return _Handle(owner, self._dropped_imports)

    def _release_shared_memory(self) -> None:
        with self._releasing:
            if count := len(self._dropped_exports):
                self._context.synchronize()  # the consumer's stream may no longer exist
                for _ in range(count):
                    self._dropped_exports.popleft()
            self._release_finished_loans()

    def _release_finished_loans(self) -> None:
        with self._releasing:
            while self._dropped_imports:
                owner = self._dropped_imports.popleft()
                self._loans.append((self._library.mark(self.stream_handle), owner))
            while self._loans and self._library.has_happened(self._loans[0][0]):
                self._library.drop(self._loans.popleft()[0])


class _Handle:
    """Holds an object, and adds it to a queue when it is itself dropped."""

    def __init__(self, held: object, queue: deque[object]) -> None:
        weakref.finalize(self, queue.append, held)


class _Graph:
    def __init__(
        self, library: Libcuda, handles: GraphHandles, stream: int, grids: list[Grid]
    ) -> None:
        self._arguments = [grid.arguments for grid in grids]
        self._updates = library.node_updates(handles, grids)
        self._launch = library.graph_launch(handles, stream)
        self._changed: set[int] = set()
        """The nodes whose new arguments the driver has not been given yet."""

    def repoint(self, pointers: Iterable[tuple[int, int, int]], base: int) -> None:
        for position, argument, offset in pointers:
            self._arguments[position][argument] = base + offset
            self._changed.add(position)

    def launch(self) -> None:
        if self._changed:
            for position in self._changed:
                if code := self._updates[position]():
                    raise DriverError(UPDATE_NODE, code)
            self._changed.clear()
        if code := self._launch():
            raise DriverError(LAUNCH_GRAPH, code)

"""The CUDA driver calls that pycuda lacks: graphs, and other libraries' pointers and streams.

Kernels are loaded here too, since a graph needs their handles, which pycuda hides.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

UPDATE_NODE, LAUNCH_GRAPH = "cuGraphExecKernelNodeSetParams", "cuGraphLaunch"
OUT_OF_MEMORY, _NOT_READY = 2, 600
_WITHOUT_TIMING = 2
_CONTEXT, _MEMORY_TYPE, _DEVICE_ORDINAL = 1, 2, 9
_ERROR_LOG, _ERROR_LOG_BYTES = 5, 6
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
_WHERE = (c_int * 3)(_CONTEXT, _MEMORY_TYPE, _DEVICE_ORDINAL)
_Options = c_uint64 * 5


class NodeParameters(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v1`."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", POINTER(c_uint64)),
    )


_SIGNATURES: dict[str, list[Any] | None] = {
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuPointerGetAttributes": [c_uint, POINTER(c_int), POINTER(c_void_p), c_uint64],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventQuery": [c_void_p],
    "cuEventDestroy_v2": [c_void_p],
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint],
    "cuModuleLoadDataEx": [POINTER(c_void_p), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuGraphCreate": [POINTER(c_void_p), c_uint],
    "cuGraphAddKernelNode": [POINTER(c_void_p), c_void_p, c_void_p, c_size_t, c_void_p],
    "cuGraphInstantiateWithFlags": [POINTER(c_void_p), c_void_p, c_uint64],
    "cuGraphExecDestroy": [c_void_p],
    "cuGraphDestroy": [c_void_p],
    # Every step calls these, so their arguments are converted once, and not by each call.
    UPDATE_NODE: None,
    LAUNCH_GRAPH: None,
}


class DriverError(RuntimeError):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} failed with CUDA error {code}")
        self.code = code


class Grid:
    """A launch of a loaded function, in the forms that the driver reads."""

    def __init__(self, function: int, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        self.function, self.blocks, self.threads = function, blocks, threads
        self.arguments = (c_uint64 * (len(arguments) + 1))()
        """Of 64 bits each, followed by their size."""
        self.arguments[:] = [*arguments, 8 * len(arguments)]
        start = ctypes.addressof(self.arguments)
        size = start + 8 * len(arguments)
        self.extra = _Options(_BUFFER_POINTER, start, _BUFFER_SIZE, size, _END)

    @functools.cached_property
    def as_node(self) -> Any:
        shape = (self.blocks, 1, 1), (self.threads, 1, 1)
        return byref(NodeParameters(self.function, *shape, 0, None, self.extra))


class GraphHandles(NamedTuple):
    """The graph must outlive its executable form, whose updates name its nodes."""

    graph: int
    executable: int
    nodes: list[int]


class Home(NamedTuple):
    """Where some memory was allocated."""

    device: int
    context: int | None
    """None for memory that every context can reach."""


def _pointer(handle: int) -> Any:
    """A handle in the form that ctypes passes without converting it."""
    return byref(ctypes.c_char.from_address(handle))


def load() -> Any:
    """Raises `OSError` if there is no driver."""
    return ctypes.CDLL(LIBRARY)


class Libcuda:
    """Streams and events are raw handles. All calls but `version` need a current context."""

    def __init__(self) -> None:
        self._library = load()
        for name, parameters in _SIGNATURES.items():
            getattr(self._library, name).argtypes = parameters

    def _call(self, name: str, *arguments: Any, allowed: int = 0) -> int:
        result: int = getattr(self._library, name)(*arguments)
        if result not in (0, allowed):
            raise DriverError(name, result)
        return result

    def _new(self, name: str, *arguments: Any) -> int:
        """The handle that a call gives through its first argument."""
        handle = c_void_p()
        self._call(name, byref(handle), *arguments)
        return handle.value or 0

    def version(self) -> tuple[int, int]:
        """The newest CUDA that the driver supports."""
        number = c_int()
        self._call("cuDriverGetVersion", byref(number))
        return number.value // 1000, number.value % 1000 // 10

    def home_of(self, address: int) -> Home | None:
        """The device and context that own an address, or None for ordinary host memory."""
        answers = context, memory_type, device = c_void_p(), c_uint(), c_int()
        places = (c_void_p * 3)(*map(ctypes.addressof, answers))
        failed = self._library.cuPointerGetAttributes(3, _WHERE, places, address)
        return None if failed or not memory_type.value else Home(device.value, context.value)

    def mark(self, stream: int) -> int:
        """Records an event after the stream's current work. The caller must `drop` it."""
        event = self._new("cuEventCreate", _WITHOUT_TIMING)
        self._call("cuEventRecord", event, stream)
        return event

    def has_happened(self, event: int) -> bool:
        return self._call("cuEventQuery", event, allowed=_NOT_READY) == 0

    def drop(self, event: int) -> None:
        self._call("cuEventDestroy_v2", event)

    def order(self, first: int, then: int) -> None:
        """Makes stream `then` wait for the work now on `first`, without blocking the host."""
        event = self.mark(first)
        self._call("cuStreamWaitEvent", then, event, 0)
        self.drop(event)

    def function(self, ptx: str, name: str) -> int:
        """Compiles and loads a kernel, for good. An error has the compiler's log as a note."""
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log))
        try:
            module = self._new("cuModuleLoadDataEx", ptx.encode(), 2, options, values)
        except DriverError as problem:
            problem.add_note(log.value.decode(errors="replace"))
            raise
        return self._new("cuModuleGetFunction", module, name.encode())

    def launch(self, grid: Grid, stream: int) -> None:
        shape = grid.blocks, 1, 1, grid.threads, 1, 1
        self._call("cuLaunchKernel", grid.function, *shape, 0, stream, None, grid.extra)

    def chain(self, grids: Sequence[Grid]) -> GraphHandles:
        """A graph in which each launch follows the one before.

        It is built node by node. While a stream is being captured, another thread that waits for
        the device gets an error.
        """
        graph, nodes = self._new("cuGraphCreate", 0), list[int]()
        try:
            for grid in grids:
                after = ((c_void_p * 1)(nodes[-1]), 1) if nodes else (None, 0)
                nodes.append(self._new("cuGraphAddKernelNode", graph, *after, grid.as_node))
            return GraphHandles(graph, self._new("cuGraphInstantiateWithFlags", graph, 0), nodes)
        except DriverError:
            self._call("cuGraphDestroy", graph)
            raise

    def node_updates(self, graph: GraphHandles, grids: Sequence[Grid]) -> list[Callable[[], int]]:
        """For each node, a call that gives it its grid's present arguments, and returns a code."""
        update, executable = getattr(self._library, UPDATE_NODE), _pointer(graph.executable)
        return [
            functools.partial(update, executable, _pointer(node), grid.as_node)
            for node, grid in zip(graph.nodes, grids, strict=True)
        ]

    def graph_launch(self, graph: GraphHandles, stream: int) -> Callable[[], int]:
        """A call that queues the graph, and returns a code."""
        launch = getattr(self._library, LAUNCH_GRAPH)
        return functools.partial(launch, _pointer(graph.executable), _pointer(stream))

    def drop_graph(self, graph: GraphHandles) -> None:
        """Launches of it that are queued still run."""
        self._call("cuGraphExecDestroy", graph.executable)
        self._call("cuGraphDestroy", graph.graph)

"""Stands in for pycuda and NVIDIA's library, over the simulator.

It is as strict as they are about contexts and arguments' types. Queued work runs only when the host
waits for it, so that a missing wait, or memory that is reused too soon, gives a wrong answer.
"""

import collections
import ctypes
import itertools
import sys
import threading
import types

import numpy as np

from symgrad.runtime.cuda import device, installation, libcuda, nvidia, ptx
from symgrad.runtime.cuda.driver import Extent, KernelCall, tabulated
from symgrad.runtime.cuda.simulator import Simulator
from symgrad.runtime.cuda.simulator.linking import linked


class Error(Exception):
    pass


class OutOfMemory(Error, MemoryError):
    pass


def _ints(*values):
    assert all(type(value) is int for value in values), "pycuda takes only Python's integers"


class Machine:
    """Some GPUs, and a log of what was asked of them."""

    def __init__(self, gpus=2, capability=(9, 0), memory=1 << 28, version=13000):
        self.capability, self.memory, self.version = capability, memory, version
        self.gpus = [Gpu(self, number) for number in range(gpus)]
        self.log = []
        self.kernels = {}  # by their PTX
        self.architectures = set()
        self.pinned = set()
        self.events, self.functions, self.graphs = {}, {}, {}
        self.handles = itertools.count(1)
        self.rejection = b""  # the log with which PTX is refused
        self._local = threading.local()

    @property
    def stack(self):
        return self._local.__dict__.setdefault("stack", [])

    def enter(self, call):
        """The current GPU."""
        if not self.stack:
            raise Error(f"{call} failed: invalid device context")
        self.log.append(call)
        return self.stack[-1]

    def counts(self):
        """How often each call was made since the last time of asking."""
        counted = collections.Counter(self.log)
        self.log.clear()
        return counted

    def install(self, monkeypatch):
        def to_ptx(kernels, architecture):
            texts = ptx.to_ptx(kernels, architecture)
            self.kernels.update(zip(texts, kernels, strict=True))
            self.architectures.add(architecture)
            return texts

        monkeypatch.setitem(sys.modules, "pycuda", types.ModuleType("pycuda"))
        monkeypatch.setitem(sys.modules, "pycuda.driver", _pycuda(self))
        monkeypatch.setattr(libcuda, "load", lambda: _library(self))
        monkeypatch.setattr(nvidia, "to_ptx", to_ptx)
        monkeypatch.setattr(installation, "_is_started", False)
        monkeypatch.setattr(device, "OPENED", {})
        return self


class Gpu:
    """It plays pycuda's device, its primary context and its one stream."""

    def __init__(self, machine, number):
        self.machine, self.number, self.handle = machine, number, 0x1000 + number
        self.simulator = Simulator()
        self.allocations, self.queue, self.finished = {}, collections.deque(), 0
        self._working = threading.RLock()  # a stream does one thing at a time, whoever waits

    def name(self):
        return "Fake H100"

    def compute_capability(self):
        return self.machine.capability

    def retain_primary_context(self):
        return self

    def push(self):
        self.machine.stack.append(self)

    def pop(self):
        assert self.machine.stack.pop() is self

    def enqueue(self, call, stream, work):
        assert self.machine.enter(call) is self is stream, "the stream is of another context"
        self.queue.append(work)

    def synchronize(self):
        assert self.machine.enter("wait") is self
        self.catch_up()

    def catch_up(self):
        with self._working, self.simulator.current():
            while self.queue:
                self.queue.popleft()()
                self.finished += 1

    @property
    def free_bytes(self):
        return self.machine.memory - sum(each.nbytes for each in self.allocations.values())

    def bytes_after(self, address):
        """Those to the end of the allocation, or 0 if the address is in none."""
        held = [
            each for each in self.allocations.values() if 0 <= address - int(each) < each.nbytes
        ]
        return int(held[0]) + held[0].nbytes - address if held else 0


class Allocation:
    def __init__(self, gpu, nbytes, context=None):
        _ints(nbytes)
        assert nbytes > 0, "the driver refuses an empty allocation"
        if nbytes > gpu.free_bytes:
            raise OutOfMemory("cuMemAlloc failed: out of memory")
        with gpu.simulator.current():
            self._block = gpu.simulator.allocate(nbytes)
        self.gpu, self.nbytes, self.context = gpu, nbytes, context or gpu.handle
        gpu.allocations[int(self)] = self

    def __int__(self):
        return self._block.address

    def free(self):
        assert self.gpu.machine.enter("free") is self.gpu and not self.gpu.queue
        del self.gpu.allocations[int(self)]


def _launch(machine, function, grid, block, shared_bytes, arguments, extra):
    """The GPU, and work that runs the kernel with the arguments as they are now."""
    gpu, kernel = machine.functions[function]
    assert grid[0] > 0 and (*grid[1:], *block) == (1, 1, kernel.threads, 1, 1)
    assert not shared_bytes and not arguments and (extra[0], extra[2], extra[4]) == (1, 2, 0)
    count = ctypes.c_uint64.from_address(extra[3]).value // 8
    status, ticket = (ctypes.c_uint64 * 2).from_address(extra[1])
    rest = (ctypes.c_int64 * count).from_address(extra[1])[2:]
    pointers = len(linked(kernel).thread.pointers) - 1
    buffers, sizes, blocks = rest[:pointers], rest[pointers:], grid[0]

    def run():
        extents = [Extent(gpu.bytes_after(address), True) for address in buffers]
        gpu.simulator.load([kernel])
        setup, table = tabulated(kernel, blocks, extents, sizes)
        gpu.simulator.launch(KernelCall(setup, status, ticket, buffers, table))

    return gpu, run


def _handles(*pointers):
    """As a function without `argtypes` gets them. It would cut a Python integer to 32 bits."""
    return [ctypes.addressof(pointer._obj) for pointer in pointers]


def _kernels_and_graphs(machine):
    graphs = machine.graphs

    def new(out, table, value):
        out._obj.value = next(machine.handles)
        table[out._obj.value] = value

    def load(out, text, count, options, values):
        if machine.rejection:
            ctypes.memmove(values[0], machine.rejection, len(machine.rejection))
            return 218
        return new(out, machine.functions, (machine.enter("load"), machine.kernels[text.decode()]))

    def find(out, module, name):
        assert machine.functions[module][1].name == name.decode()
        out._obj.value = module

    def launch(function, *rest):
        shared_bytes, stream, *arguments = rest[6:]
        gpu, run = _launch(machine, function, rest[:3], rest[3:6], shared_bytes, *arguments)
        assert stream == gpu.handle
        gpu.enqueue("launch", gpu, run)

    def node(parameters):
        return _launch(machine, *(getattr(parameters._obj, f) for f, _ in parameters._obj._fields_))

    def add(out, graph, after, count, parameters):
        assert (after[:count] if after else []) == [*graphs[graph]][-1:]
        new(out, graphs[graph], node(parameters))

    def instantiate(out, graph, flags):
        machine.enter("instantiate")
        new(out, graphs, {**graphs[graph]})

    def update(executable, handle, parameters):
        machine.enter("update")
        executable, handle = _handles(executable, handle)
        assert handle in graphs[executable]
        graphs[executable][handle] = node(parameters)

    def replay(executable, stream):
        executable, stream = _handles(executable, stream)
        gpus, runs = zip(*graphs[executable].values(), strict=True)
        assert stream == gpus[0].handle
        gpus[0].enqueue("replay", gpus[0], lambda: [run() for run in runs])

    def destroy(graph):
        del graphs[graph]

    return {
        "cuModuleLoadDataEx": load,
        "cuModuleGetFunction": find,
        "cuLaunchKernel": launch,
        "cuGraphCreate": lambda out, flags: new(out, graphs, {}),
        "cuGraphAddKernelNode": add,
        "cuGraphInstantiateWithFlags": instantiate,
        "cuGraphExecKernelNodeSetParams": update,
        "cuGraphLaunch": replay,
        "cuGraphExecDestroy": destroy,
        "cuGraphDestroy": destroy,
    }


def _pycuda(machine):
    def init():
        if not machine.gpus:
            raise Error("cuInit failed: no CUDA-capable device is detected")

    def find(number):
        return machine.gpus[number]

    def queued(call, method):
        def enqueue(*args):
            *operands, stream = (np.asarray(x) if type(x) is memoryview else x for x in args)
            _ints(*(each for each in operands if not isinstance(each, np.ndarray)))
            for array in (each for each in operands if isinstance(each, np.ndarray)):
                assert array.flags.c_contiguous and array.nbytes
            if call == "upload" and operands[1].ctypes.data not in machine.pinned:
                operands[1] = operands[1].copy()
            stream.enqueue(call, stream, lambda: method(stream.simulator, *operands))

        return enqueue

    find.count = lambda: len(machine.gpus)
    module = types.ModuleType("pycuda.driver")
    module.__dict__.update(
        Error=Error,
        MemoryError=OutOfMemory,
        init=init,
        Device=find,
        Stream=lambda: machine.enter("stream"),
        mem_alloc=lambda nbytes: Allocation(machine.enter("allocate"), nbytes),
        mem_get_info=lambda: (machine.enter("info").free_bytes, machine.memory),
        pagelocked_empty=np.empty,
        memcpy_htod_async=queued("upload", Simulator.upload),
        memcpy_dtoh_async=queued("download", lambda gpu, *pair: gpu.download([pair])),
        memcpy_dtod_async=queued("copy", Simulator.copy),
        memset_d8_async=queued("fill", Simulator.fill),
    )
    return module


def _library(machine):
    def version(out):
        out._obj.value = machine.version

    def pointer_attributes(count, questions, places, address):
        machine.enter("locate")
        context, memory_type, number = (0, 1, 0) if address in machine.pinned else (0, 0, -2)
        for gpu in machine.gpus:
            for each in gpu.allocations.values():
                if 0 <= address - int(each) < each.nbytes:
                    context, memory_type, number = each.context, 2, gpu.number
        answers = {1: (ctypes.c_uint64, context), 2: (ctypes.c_uint, memory_type)}
        answers[9] = ctypes.c_int, number
        for question, place in zip(questions[:count], places[:count], strict=True):
            kind, answer = answers[question]
            kind.from_address(place).value = answer

    def create(out, flags):
        out._obj.value = max(machine.events, default=0) + 1
        machine.events[out._obj.value] = machine.enter("event"), None, None

    def record(event, stream):
        gpu = machine.events[event][0]
        machine.events[event] = gpu, stream, gpu.finished + len(gpu.queue)

    def query(event):
        gpu, _, position = machine.events[event]
        return 0 if gpu.finished >= position else 600

    def wait(stream, event, flags):
        machine.enter(f"stream {stream} follows {machine.events[event][1]}")

    def destroy(event):
        del machine.events[event]

    functions = {
        "cuDriverGetVersion": version,
        "cuPointerGetAttributes": pointer_attributes,
        "cuEventCreate": create,
        "cuEventRecord": record,
        "cuEventQuery": query,
        "cuEventDestroy_v2": destroy,
        "cuStreamWaitEvent": wait,
        **_kernels_and_graphs(machine),
    }
    succeeding = {name: lambda *args, f=f: f(*args) or 0 for name, f in functions.items()}
    return types.SimpleNamespace(**succeeding)


class Foreign:
    """Another library's array: a copy on a GPU of a NumPy view, with the same strides."""

    def __init__(self, gpu, view, context=None, **fields):
        whole = view if view.base is None else view.base
        memory = Allocation(gpu, max(whole.nbytes, 1), context)
        with gpu.simulator.current():
            gpu.simulator.upload(int(memory), whole)
        self.address = int(memory) + view.ctypes.data - whole.ctypes.data
        self.dtype = view.dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": view.shape,
            "typestr": view.dtype.str,
            "data": (self.address, False),
            "strides": view.strides,
            **fields,
        }

"""A program loaded into this process, behind the native callable of call.ll."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from ctypes import POINTER, c_int32, c_int64, c_void_p, py_object
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.snapshots import is_paged
from symgrad.runtime import cache, mpi, native, numpy_abi, pool, recycling, resident, signals
from symgrad.runtime.buffers import address_of, aligned, checked_size
from symgrad.runtime.capacity import check_growth, check_room
from symgrad.runtime.changes import Changes
from symgrad.runtime.numpy_abi import OBJECT_HEAD_BYTES, POINTER_BYTES
from symgrad.runtime.program import BIND_POINT, ENTRY_POINT, OPEN, PREPACK_POINT, ArraySpec, Program
from symgrad.runtime.workspace import CALL, Arena, Workspace

Call: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_Bind = ctypes.CFUNCTYPE(c_int32, POINTER(c_int64), POINTER(c_int64))
_WORD_BYTES = 8


class _Port(ctypes.Structure):
    """`%Port` in call.ll."""

    _fields_ = (
        ("slot", c_void_p),
        ("dtype", py_object),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("name", py_object),
        ("is_open", c_int64),
    )


class _Binding(ctypes.Structure):
    """`%Binding` in call.ll."""

    _fields_ = (
        ("bind", _Bind),
        ("lengths", POINTER(c_int64)),
        ("sizes", POINTER(c_int64)),
        ("needs", c_void_p),
        ("reserve", py_object),
    )


class _CallFields(ctypes.Structure):
    """`%Table` in call.ll. ctypes keeps alive whatever its typed fields point at."""

    _fields_ = (
        ("run", c_void_p),
        ("slots", POINTER(c_void_p)),
        ("arena", POINTER(Arena)),
        ("pool", POINTER(pool.Handle)),
        ("arguments", POINTER(_Port)),
        ("argument_count", c_int64),
        ("outputs", POINTER(_Port)),
        ("output_count", c_int64),
        ("single_output", c_int64),
        ("prepack", c_void_p),
        ("watched", POINTER(POINTER(Changes))),
        ("writes_seen", c_int64),
        ("written", POINTER(POINTER(Changes))),
        ("binding", POINTER(_Binding)),
    )


class Tracking(NamedTuple):
    """How a call stays in step with the others that use its parameters."""

    watched: Sequence[Changes] = ()
    """After any of these, it prepacks again."""
    written: Sequence[Changes] = ()
    """Each call that succeeds adds to these."""


_UNTRACKED = Tracking()


class Executable:
    """A program linked to its parameters and to a workspace.

    `call(args, kwargs)` takes the first arguments from a tuple, and the rest from a dict by their
    `names`. It returns the outputs, in a list unless `single_output`; or the program's status, as
    an int, if that is not 0. It returns `NotImplemented`, having run nothing, unless each argument
    has a shape that it serves and the right dtype, and is as `buffers.conform` would leave it.
    Signal handlers run during its loops, and it raises what they raise.

    `call` keeps alive all that it needs. It must not be entered twice at once, nor together with
    another that has the same `workspace`.
    """

    def __init__(
        self,
        program: Program,
        names: Sequence[str],
        parameters: Sequence[Array],
        single_output: bool,
        tracking: Tracking = _UNTRACKED,
        workspace: Workspace | None = None,
        more_slots: Sequence[Array] = (),
    ) -> None:
        _check_interface(program, names, parameters, single_output)
        imports = mpi.imports_for(program.objects)  # first, as joining a job shares out the threads
        workspace = workspace or Workspace()
        fixed_outputs = (spec for spec in program.outputs if OPEN not in spec.shape)
        results = sum(checked_size(*output) for output in fixed_outputs)
        check_room(results + sum(packed.nbytes for packed in program.prepacked), CALL)
        workspace.reserve(
            program.arena_bytes + workspace.pool.threads * program.scratch_bytes, results
        )
        constants = [aligned(constant) for constant in program.constants]
        prepacked = workspace.prepacked(program.prepacked, parameters)
        if any(is_paged(parameters[position]) for position in program.prepacked_from):
            workspace.pool.madvise = resident.c_function("madvise")
        self.sizes = np.full(program.table_length, -1, np.int64)
        """The table of the latest call, if the program has symbolic lengths."""
        self.sizes[-1:] = workspace.pool.threads
        tables = [self.sizes] if program.table_length else []
        entries = [ENTRY_POINT, *[PREPACK_POINT] * bool(prepacked), *[BIND_POINT] * len(tables)]
        library = native.Library(program.objects, entries, imports)

        # The shim fills in the arguments and the outputs at each call.
        supplied = [*constants, *prepacked, *tables, *more_slots]
        addresses = [0] * len(names) + [*map(address_of, parameters)]
        first_output = len(addresses)
        addresses += [0] * len(program.outputs) + [*map(address_of, supplied)]
        interface = Interface(
            names, program.arguments, program.outputs, first_output, single_output
        )
        self._binding = None
        if tables:
            bind = library.address(BIND_POINT)
            self._binding = _binding(bind, self.sizes, program.arguments, workspace)
        run, referents = library.address(ENTRY_POINT), [library, *parameters, *supplied]
        prepack = library.address(PREPACK_POINT) if prepacked else None
        self.call = native_call(
            run, interface, addresses, workspace, referents, tracking, prepack, self._binding
        )

    def serves(self, lengths: Sequence[int]) -> bool:
        """Whether a program with symbolic lengths takes these, for all the arguments' axes."""
        assert self._binding is not None
        return bool(self._binding.bind((c_int64 * len(lengths))(*lengths), self._binding.sizes))


def recycle_outputs(workspace: Workspace) -> None:
    """Has its programs take their large outputs from the caching allocator."""

    def allocate(address: int) -> Array:
        port = _Port.from_address(address)
        return recycling.empty((*port.shape[: port.rank],), as_dtype(port.dtype))

    workspace.arena.allocator = allocate


def _binding(bind: int, sizes: Array, arguments: Sequence[ArraySpec], space: Workspace) -> _Binding:
    axes = sum(len(shape) for shape, _ in arguments)
    table, needs = sizes.ctypes.data_as(POINTER(c_int64)), address_of(sizes[axes:])
    return _Binding(_Bind(bind), (c_int64 * axes)(), table, needs, space.reserve)


class Interface(NamedTuple):
    """The slots that the shim fills in. The arguments take the first ones."""

    names: Sequence[str]
    arguments: Sequence[ArraySpec]
    outputs: Sequence[ArraySpec]
    first_output: int
    single_output: bool = False


def native_call(
    run: int,
    interface: Interface,
    addresses: Sequence[int],
    workspace: Workspace,
    referents: Sequence[object],
    tracking: Tracking = _UNTRACKED,
    prepack: int | None = None,
    binding: _Binding | None = None,
) -> Call:
    """An entry point as `Executable.call`, given the first values of its slots.

    The call keeps the workspace and the `referents` alive.
    """
    for shape, dtype in interface.outputs:
        checked_size([max(length, 0) for length in shape], dtype)
    slots = (c_void_p * len(addresses))(*addresses)
    arguments = _ports(interface.arguments, slots, 0)
    for port, name in zip(arguments, interface.names, strict=True):
        port.name = sys.intern(str(name))  # as keywords are, so that they match by identity
    outputs = _ports(interface.outputs, slots, interface.first_output)
    if binding is not None:
        _open(arguments, ctypes.addressof(binding.lengths.contents))
        _open(outputs, binding.needs + 3 * _WORD_BYTES)
    if not workspace.pool.poll:
        _connect(workspace)
    table = _CallFields(
        run=run,
        slots=slots,
        arena=ctypes.pointer(workspace.arena),
        pool=ctypes.pointer(workspace.pool),
        arguments=arguments,
        argument_count=len(arguments),
        outputs=outputs,
        output_count=len(interface.outputs),
        single_output=interface.single_output,
        prepack=prepack,
        watched=_ending_with_null(tracking.watched),
        writes_seen=-1,
        written=_ending_with_null(tracking.written),
        binding=binding and ctypes.pointer(binding),
    )
    return _bind_shim(table, workspace, *referents)


def _connect(workspace: Workspace) -> None:
    """Gives a workspace's pool the shim's callbacks. Its tapes then last as long as it does."""
    handle, address = workspace.pool, _shim().address
    free_tapes = ctypes.PYFUNCTYPE(None, POINTER(pool.Handle))(address("free_tapes"))
    weakref.finalize(workspace, free_tapes, handle).atexit = False  # a daemon may be in a call
    handle.call_python = address("call_python")
    handle.reserve_tape, handle.poll = address("reserve_tape"), address("poll_signals")


def _open(ports: Iterable[_Port], address: int) -> None:
    """Has the ports keep their shapes one after another from `address` on."""
    for port in ports:
        port.shape, port.is_open = ctypes.cast(address, POINTER(c_int64)), True
        address += port.rank * _WORD_BYTES


def _ending_with_null(changes: Sequence[Changes]) -> ctypes.Array[Any]:
    return (POINTER(Changes) * (len(changes) + 1))(*map(ctypes.pointer, changes))


def _check_interface(
    program: Program, names: Sequence[str], parameters: Sequence[Array], single_output: bool
) -> None:
    """Nothing checks these later, and a mistake in them would corrupt memory."""
    if len(names) != len(program.arguments) or len(parameters) != len(program.parameters):
        raise ValueError("the program takes another number of arguments or parameters")
    if single_output and len(program.outputs) != 1:
        raise ValueError(f"the program has {len(program.outputs)} outputs, not a single one")
    for array, (shape, dtype) in zip(parameters, program.parameters, strict=True):
        is_dense = array.flags.c_contiguous and array.flags.aligned
        if not is_dense or array.shape != shape or array.dtype != dtype.numpy:
            raise ValueError(f"a parameter is not a dense {dtype} array of shape {shape}")


def _ports(
    specs: Sequence[ArraySpec], slots: ctypes.Array[c_void_p], first_slot: int
) -> ctypes.Array[_Port]:
    ports = (_Port * len(specs))()
    for index, (shape, dtype) in enumerate(specs):
        slot = ctypes.addressof(slots) + (first_slot + index) * POINTER_BYTES
        ports[index] = _Port(slot, dtype.numpy, len(shape), (c_int64 * len(shape))(*shape))
    return ports


@native.once
@functools.cache
def prepare_runtime() -> None:
    """Has the shim and the pool compiled in the background, unless the cache has them."""
    for source in (shim_source(), pool.source(native.host())):
        cache.request_object(source, native.host(), persist=True)


def shim_source() -> str:
    head = f"%Head = type {{ [{OBJECT_HEAD_BYTES - POINTER_BYTES} x i8], ptr }}\n"
    return resident.source(head, "signals.ll", "tapes.ll", "call.ll")


@native.once
def _shim() -> native.Library:
    native.keep_forever(check_growth)
    imports = {"NotImplemented": id(NotImplemented), "check_growth": id(check_growth)}
    imports |= numpy_abi.symbols() | signals.symbols()
    imports |= {name: resident.c_function(name) for name in ("calloc", "realloc", "free")}
    exports = ["method", "poll_signals", "call_python", "reserve_tape", "free_tapes"]
    return resident.load(shim_source(), exports, imports)


_new_builtin = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _bind_shim(table: _CallFields, *referents: object) -> Call:
    state = (ctypes.addressof(table), table, *referents)
    call: Call = _new_builtin(_shim().address("method"), state, None)
    return call

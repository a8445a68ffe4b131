"""A block of GPU threads: what a kernel's code can refer to, and how its threads communicate.

`symgrad.runtime.cuda.driver` describes a kernel's interface. Pointers carry no address space, since
LLVM infers them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Literal

from symgrad.compiler.cuda.lengths import known_factor, sizes_in
from symgrad.compiler.kernel.loops import Element
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.indices import index_value
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import SIZE_MARK, Index
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import most
from symgrad.runtime.cuda.driver import NO_FAULT, SHARED_BYTES, VECTOR_BYTES, WARP

MOST_THREADS = 256
NAME = "kernel"
_UNSIGNED = {8: DType.uint8, 16: DType.uint16, 32: DType.uint32, 64: DType.uint64}


def power_of_two_from(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def counter_dtype(count: int) -> DType:
    """A GPU divides 32-bit integers several times faster."""
    return DType.uint32 if most(count) < 1 << 30 else DType.uint64


def is_aligned(buffer: Buffer) -> bool:
    """Whether it starts on a multiple of `VECTOR_BYTES`, wherever it lies."""
    return known_factor(buffer.nbytes) % VECTOR_BYTES == 0


class Grid:
    """A kernel's function. `str()` gives the finished module."""

    def __init__(self, threads: int) -> None:
        attributes = f'convergent nounwind "nvvm.maxntid"="{threads}"'
        self._module = Module(converts_float16=True)
        self.builder = builder = self._module.define(NAME, None, "ptx_kernel ", attributes)
        self.status = builder.pointer_parameter("status", DType.uint64)
        self.ticket = builder.parameter("ticket", DType.uint64)
        self.threads, self.thread, self.block = (
            threads,
            self._special("tid"),
            self._special("ctaid"),
        )
        self.atoms: dict[str, Reg] = {}
        """Those of symbolic lengths that the code has read. Each is one more parameter."""
        start = builder.assign("addrspacecast ptr addrspace(3) @shared to ptr")
        self.shared, self.shared_bytes = Pointer(builder, DType.uint8, start), VECTOR_BYTES

    def __str__(self) -> str:
        assert self.shared_bytes <= SHARED_BYTES
        space = f"[{self.shared_bytes} x i8]"
        self._module.globals = [f"@shared = internal addrspace(3) global {space} undef, align 16"]
        return str(self._module)

    def _special(self, name: str) -> Reg:
        return self.builder.call_value(DType.uint32, SCALAR, f"llvm.nvvm.read.ptx.sreg.{name}.x")

    def atom(self, name: str) -> Reg:
        if name not in self.atoms:
            self.atoms[name] = self.builder.parameter(f"atom{len(self.atoms)}")
        return self.atoms[name]

    def stop_after_a_fault(self) -> None:
        with self.builder.when(self.status.load().ne(NO_FAULT)):
            self.builder.return_()


class Block:
    """One block of a launch, which may share its grid with other launches."""

    def __init__(
        self,
        grid: Grid,
        launch: Launch,
        pointers: Sequence[Pointer],
        sizes: Sequence[Reg],
        index: Reg,
        ticket: Reg,
    ) -> None:
        self._grid, self.builder, self.ticket = grid, grid.builder, ticket
        self.pointers = dict(zip(launch.buffers, pointers, strict=True))
        self.variables = dict(zip(launch.kernel.sizes, sizes, strict=True))
        """The int64 value of each name that indices use."""
        self.size_of = sizes_in(launch)
        self.multiples: dict[str, int] = {}
        """What some variables are known to be multiples of."""
        self.threads, self.per_task = grid.threads, launch.blocks_per_task
        """How many threads it has, and how many blocks share its task."""
        self.thread, self.index = grid.thread, index
        """Which thread of the block this is, and which block of the launch: both uint32."""
        self._shared_bytes = 0

    def shared(self, count: int, dtype: DType) -> Pointer:
        """Sets aside shared memory, aligned to `VECTOR_BYTES`."""
        start = self._grid.shared + self._shared_bytes
        self._shared_bytes += -(-count * dtype.itemsize // VECTOR_BYTES) * VECTOR_BYTES
        self._grid.shared_bytes = max(self._grid.shared_bytes, self._shared_bytes)
        return start.to(dtype)

    def release_shared(self) -> None:
        """Lets all shared memory be set aside anew. A barrier must follow its last use."""
        self._shared_bytes = 0

    def value(self, index: Index | int, dtype: DType = DType.int64) -> Reg | int:
        """An index or a `Size` as an operand. A number stays one."""
        index = Index.of(index)
        for name in index.variables:
            if name.startswith(SIZE_MARK):
                self.variables[name] = self._grid.atom(name)
        value = index_value(index, self.variables)
        return value.to(dtype) if isinstance(value, Reg) else value

    def multiple(self, index: Index) -> int:
        """The greatest number that is known to divide an index. Every number divides 0."""
        known = self.multiples.get
        return math.gcd(*(c * math.prod(known(n, 1) for n in names) for names, c in index.terms))

    def address(self, element: Element) -> Pointer:
        return self.pointers[element.buffer] + self.value(element.at)

    def barrier(self) -> None:
        """Waits for the whole block. Its threads then see one another's stores."""
        zero = self.builder.constant(0, DType.int32)
        self.builder.call("llvm.nvvm.barrier.cta.sync.aligned.all", zero)

    def shuffle(
        self, kind: Literal["bfly", "idx", "up", "down"], value: Reg, lane: Reg | int
    ) -> Reg:
        """Another thread's value, of any dtype. Every thread of the warp must take part."""
        if value.lanes:
            result = value
            for position in range(value.lanes):
                result = result.with_lane(position, self.shuffle(kind, value.lane(position), lane))
            return result
        if value.dtype is DType.bool:
            return self.shuffle(kind, value.to(DType.uint32), lane).to(DType.bool)
        bits = value.bitcast(_UNSIGNED[value.dtype.bits])

        def word(part: Reg) -> Reg:
            part, clamp = part.to(DType.uint32), 0 if kind == "up" else WARP - 1
            operands = map(part.like, (-1, part, lane, clamp))
            callee = f"llvm.nvvm.shfl.sync.{kind}.i32"
            return self.builder.call_value(DType.uint32, SCALAR, callee, *operands).to(bits.dtype)

        moved = word(bits) | word(bits >> 32) << 32 if value.dtype.bits == 64 else word(bits)
        return moved.bitcast(value.dtype)

    @contextmanager
    def when(self, condition: Reg | None) -> Iterator[None]:
        """As the builder's, where `None` stands for a condition that is known to hold."""
        with nullcontext() if condition is None else self.builder.when(condition):
            yield

    def report(self, fault: int, failed: Reg) -> None:
        with self.builder.when(failed.any()):
            status, code = self._grid.status, self.ticket + fault
            self.builder.assign(f"atomicrmw umin {status.typed}, {code.typed} monotonic")

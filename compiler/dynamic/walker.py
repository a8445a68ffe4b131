"""The one native routine that runs every table. It has the interface of a program's entry point.

A table is an array of 64-bit words, passed in place of the arena. The slots are its *registers*.
A *list* is a count followed by that many rows.

    table        the workspace's register and bytes, the scratch's offset and step, instructions
    instruction  an `Opcode` and three operands; a job follows a launch
    job          extent, tile, tiles per task, the offset in scratch of the words, stages' count
    stage        four lists:
      loops      innermost first: an extent, and what each position of the tile adds to it
      words      a register, and a number to add to it
      terms      a word, a variable, and how many times the variable is added to the word
      calls      a kernel's address, and its first word

For each tile, and each position along a stage's loops, the walker works the words out and makes the
calls. The workspace starts with the status. All tables share one, unless threads overlap.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from symgrad.compiler.cpu.entry import poll
from symgrad.compiler.dynamic.kernels import Linked, link
from symgrad.compiler.kernel.loops import COUNT, START, TASK
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine
from symgrad.runtime.program import ALIGNMENT

FOLLOWS = "follows"
"""Zero in a task's first tile, and positive in the others."""
SCRATCH = "scratch"
"""The address of the thread's own space."""
VARIABLES = (START, COUNT, TASK, FOLLOWS, SCRATCH)
"""The counters of a stage's loops come after these."""

OUT_OF_MEMORY = 1
"""The status when there is no room for the workspace."""

_MOST_LOOPS = 64  # each has two iterations or more
_LARGEST_KEPT = 256 << 20
_WORD = DType.int64


class Opcode(enum.IntEnum):
    STOP = 0
    ADD = 1
    """Sets a register to another plus a number."""
    PEEK = 2
    """Sets a register to the byte at which another points."""
    JUMP_IF_ZERO = 3
    """Tests a register, and may go to a position among the instructions."""
    LAUNCH = 4
    """Runs a number of tasks of the job that follows, which is so many words long."""
    POLL = 5
    """Lets the caller end the run."""


class Walker(NamedTuple):
    run: Linked
    copy: Linked
    """The kernel that takes a target, a source and a number of bytes."""


@functools.cache
def walker(machine: Machine) -> Walker:
    module = Module()
    module.globals.append("@spare = internal global i64 0")
    _define_copy(module.function("copy"))
    _define_task(module.function("task", internal=True))
    _define_run(module.function("run", DType.int32))
    library = link(str(module), Walker._fields, (), machine)
    return Walker(*(Linked(library.address(name), library) for name in Walker._fields))


def _address(pointer: Pointer) -> Reg:
    return pointer.builder.emit(_WORD, SCALAR, f"ptrtoint {pointer.typed} to i64")


def _pointer(address: Reg, dtype: DType = DType.uint8) -> Pointer:
    builder = address.builder
    return Pointer(builder, dtype, builder.assign(f"inttoptr {address.typed} to ptr"))


def _fields(first: Pointer, count: int) -> list[Reg]:
    return [(first + position).load() for position in range(count)]


class _List(NamedTuple):
    first: Pointer
    length: Reg
    width: int

    @contextmanager
    def rows(self) -> Iterator[list[Reg]]:
        """Loops over them, giving each one's position and then its fields."""
        with self.first.builder.loop(0, self.length) as row:
            yield [row, *_fields(self.first + row * self.width, self.width)]


class _Reader:
    def __init__(self, first: Pointer) -> None:
        self._first = first
        self.position = first.builder.variable(first.builder.constant(0))

    def skip(self, count: Reg | int) -> Pointer:
        """Gives the first of the words that it passes."""
        position = self.position.get()
        self.position.set(position + count)
        return self._first + position

    def take(self, count: int) -> list[Reg]:
        return _fields(self.skip(count), count)

    def take_list(self, width: int) -> _List:
        (length,) = self.take(1)
        return _List(self.skip(length * width), length, width)


def _define_copy(builder: Builder) -> None:
    target, source, count = _fields(builder.pointer_parameter("words", _WORD), 3)
    is_volatile = builder.constant(False, DType.bool)
    builder.call("llvm.memmove.p0.p0.i64", _pointer(target), _pointer(source), count, is_volatile)


def _define_run(builder: Builder) -> None:
    registers, table = (builder.pointer_parameter(name, _WORD) for name in ("slots", "table"))
    pool = builder.pointer_parameter("pool")
    home, nbytes, scratch_offset, scratch_step = _fields(table, 4)
    context = Pointer(builder, _WORD, builder.allocate("[2 x i64]"))
    context.store(_address(registers))
    with _workspace(nbytes) as workspace:
        (registers + home).store(workspace)
        status, scratch = _pointer(workspace, DType.int32), _pointer(workspace + scratch_offset)
        status.store(builder.constant(0, DType.int32))
        reader = _Reader(table + 4)

        def goes_on() -> Reg:
            return reader.skip(0).load().ne(Opcode.STOP) & status.load().eq(0)

        with builder.while_(goes_on):
            opcode, first, second, third = reader.take(4)
            with builder.when(opcode.eq(Opcode.ADD)):
                (registers + first).store((registers + second).load() + third)
            with builder.when(opcode.eq(Opcode.PEEK)):
                (registers + first).store(_pointer((registers + second).load()).load().to(_WORD))
            with builder.when(opcode.eq(Opcode.JUMP_IF_ZERO)):
                is_zero = (registers + first).load().eq(0)
                reader.position.set(is_zero.select(second, reader.position.get()))
            with builder.when(opcode.eq(Opcode.LAUNCH)):
                (context + 1).store(_address(reader.skip(second)))
                job = Pointer(builder, DType.uint8, "@task"), context, first, scratch, scratch_step
                builder.call(pool.load_pointer(DType.uint8), pool, *job)
            with builder.when(opcode.eq(Opcode.POLL)):
                status.store(poll(pool))
        result = status.load()
    builder.return_(result)


@contextmanager
def _workspace(nbytes: Reg) -> Iterator[Reg]:
    """Borrows the spare block, or a new one. A block's first word says how much it has room for."""
    builder = nbytes.builder

    def swap_spare(block: Reg) -> Reg:
        return builder.emit(_WORD, SCALAR, f"atomicrmw xchg ptr @spare, {block.typed} acq_rel")

    spare = swap_spare(builder.constant(0))
    held, room = builder.variable(spare), builder.variable(builder.constant(0))
    with builder.when(spare.ne(0)):
        room.set(_pointer(spare, _WORD).load())
    with builder.when(room.get() < nbytes):
        builder.call("PyMem_RawFree", spare)
        held.set(builder.call_value(_WORD, SCALAR, "PyMem_RawMalloc", nbytes + ALIGNMENT))
        with builder.when(held.get().eq(0)):
            builder.return_(builder.constant(OUT_OF_MEMORY, DType.int32))
        _pointer(held.get(), _WORD).store(nbytes)
    block = held.get()
    yield (block + ALIGNMENT) & -ALIGNMENT
    with builder.when(nbytes <= _LARGEST_KEPT):
        held.set(swap_spare(block))
    builder.call("PyMem_RawFree", held.get())


def _define_task(builder: Builder) -> None:
    """What the pool calls. The context holds the addresses of the registers and of the job."""
    context = builder.pointer_parameter("context", _WORD)
    task, scratch = builder.parameter("task"), builder.pointer_parameter("scratch")
    registers, job = (_pointer(word, _WORD) for word in _fields(context, 2))
    extent, tile, per_task, words_offset, stages = _fields(job, 5)
    room = builder.allocate(f"[{len(VARIABLES) + _MOST_LOOPS} x i64]")
    variables, words = Pointer(builder, _WORD, room), (scratch + words_offset).to(_WORD)
    first = task * tile * per_task
    with builder.loop(first, (first + tile * per_task).min(extent), tile) as start:
        count = (extent - start).min(tile)
        for position, value in enumerate((start, count, task, start - first, _address(scratch))):
            (variables + position).store(value)
        reader = _Reader(job + 5)
        with builder.loop(0, stages):
            loops, sums, terms, calls = map(reader.take_list, (2, 2, 3, 2))
            with _positions(loops, count, variables + len(VARIABLES)):
                with sums.rows() as (word, register, number):
                    (words + word).store((registers + register).load() + number)
                with terms.rows() as (_, word, variable, factor):
                    term = (variables + variable).load() * factor
                    (words + word).store((words + word).load() + term)
                with calls.rows() as (_, kernel, word):
                    builder.call(_pointer(kernel), words + word)


@contextmanager
def _positions(loops: _List, count: Reg, counters: Pointer) -> Iterator[None]:
    """One loop that does for any number of nested ones."""
    builder = count.builder
    total = builder.variable(builder.constant(1))
    with loops.rows() as (_, fixed, growth):
        total.set(total.get() * (fixed + growth * count))
    with builder.loop(0, total.get()) as position:
        rest = builder.variable(position)
        with loops.rows() as (loop, fixed, growth):
            extent = fixed + growth * count
            (counters + loop).store(rest.get() % extent)
            rest.set(rest.get() // extent)
        yield

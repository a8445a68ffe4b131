"""The C functions that take a run's lengths, and find the first variant whose guards they pass."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgrad.compiler.cpu.binding import SizeValues
from symgrad.compiler.export.interface import Interface, Status
from symgrad.compiler.export.linking import entry_name
from symgrad.compiler.export.variants import Compiled
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.variants import Variant, atom_of
from symgrad.runtime.program import BIND_POINT


def dispatch_module(variants: Sequence[Variant[Compiled]], interface: Interface) -> str:
    module = Module()
    for number, variant in enumerate(variants):
        _define_fit(module, number, variant, interface)
    arrays = len(interface.inputs) + len(interface.outputs)
    table_length = max(variant.result.table_length for variant in variants)

    builder = module.define("api.run", DType.int32, "", "nounwind")
    given = builder.pointer_parameter("instance"), builder.pointer_parameter("arrays")
    lengths = builder.pointer_parameter("lengths") if interface.ranges else _words(builder, 0)
    sizes, table = (
        _words(builder, arrays * (interface.most_axes + 2)),
        _words(builder, table_length),
    )
    for number in range(len(variants)):
        with builder.when(_call(builder, f"fit.{number}", lengths, sizes, table).ne(0)):
            builder.return_(_call(builder, "run_variant", *given, number, sizes, table))
    _return(builder, Status.BAD_LENGTH.code)

    if interface.ranges:
        builder = module.define("api.measure", DType.int32, "", "nounwind")
        lengths, sizes = builder.pointer_parameter("lengths"), builder.pointer_parameter("sizes")
        table = _words(builder, table_length)
        for number in range(len(variants)):
            with builder.when(_call(builder, f"fit.{number}", lengths, sizes, table).ne(0)):
                _return(builder, Status.OK.code)
        _return(builder, Status.BAD_LENGTH.code)
    return str(module)


def _define_fit(
    module: Module, number: int, variant: Variant[Compiled], interface: Interface
) -> None:
    """Whether a variant serves the lengths. If so, it fills in a `%Size` for each array."""
    builder = module.define(f"fit.{number}", DType.int32, "", "nounwind noinline")
    lengths, sizes, table = (
        builder.pointer_parameter(name, DType.int64) for name in ("lengths", "sizes", "table")
    )
    named = {atom_of(name): (lengths + at).load() for at, name in enumerate(interface.ranges)}
    values, step = SizeValues(builder, variant.env, named), variant.result.step
    for length, (low, high) in zip(named.values(), interface.ranges.values(), strict=True):
        values.require((length >= low) & (length <= high))
    for guard in variant.guards:
        values.require(values.holds(guard))
    if variant.result.table_length:
        axes = [length for argument in step.arguments for length in argument.shape]
        given = _words(builder, len(axes))
        for at, size in enumerate(axes):
            (given + at).store(values.of(Index.of(size)))
            (table + at).store(builder.constant(-1))
        values.require(_call(builder, entry_name(BIND_POINT, number), given, table).ne(0))
    words = list[int]()
    for array in (*step.arguments, *step.outputs):
        padding, size = [0] * (interface.most_axes - array.ndim), math.prod(array.shape)
        words += *array.shape, *padding, size, size * array.dtype.itemsize
    for at, word in enumerate(words):
        (sizes + at).store(values.of(Index.of(word)))
    _return(builder, 1)


def _words(builder: Builder, count: int) -> Pointer:
    return Pointer(builder, DType.int64, builder.allocate(f"[{count} x i64]"))


def _call(builder: Builder, name: str, *arguments: Pointer | int) -> Reg:
    return builder.call_value(DType.int32, SCALAR, name, *arguments)


def _return(builder: Builder, status: int) -> None:
    builder.return_(builder.constant(status, DType.int32))

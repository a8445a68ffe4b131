"""Typed LLVM values with Python's operators, so that code which emits arithmetic reads like it.

No instruction carries a fast-math flag: what is written here is what the processor computes.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.ir.rounding import safe_to_round

if TYPE_CHECKING:
    from symgrad.compiler.llvm.builder import Builder

Operand: TypeAlias = "Reg | float"

SCALAR = 0
"""The lane count of a value that is not a vector."""


@functools.cache
def type_text(dtype: DType, lanes: int = SCALAR) -> str:
    """A 16-bit float is held as an integer, on which nothing but halves.py computes."""
    if dtype.is_float and not dtype.is_half:
        element = "float" if dtype.bits == 32 else "double"
    else:
        element = "i1" if dtype is DType.bool else f"i{dtype.bits}"
    return f"<{lanes} x {element}>" if lanes else element


def type_suffix(dtype: DType, lanes: int = SCALAR) -> str:
    """How a type is spelt in the name of an overloaded intrinsic."""
    element = f"f{dtype.bits}" if dtype.is_float and not dtype.is_half else type_text(dtype)
    return f"v{lanes}{element}" if lanes else element


def number_text(value: float, dtype: DType) -> str:
    if dtype.is_float:
        return _float_text(value, math.copysign(1, value), dtype)
    if dtype is DType.bool:
        return "true" if value else "false"
    half = 1 << (dtype.bits - 1)
    return str((int(value) + half) % (2 * half) - half)


@functools.lru_cache(1 << 12)
def _float_text(value: float, sign: float, dtype: DType) -> str:
    """LLVM wants the bits of the equal double. `sign` keeps 0.0 and -0.0 apart in the cache."""
    with np.errstate(all="ignore"):
        rounded = dtype.numpy.type(safe_to_round(value, dtype))
    if dtype.is_half:
        return str(np.asarray(rounded).view(np.int16))
    return "0x" + struct.pack(">d", float(rounded)).hex().upper()


class Reg:
    """A scalar or vector SSA value.

    A Python number as the other operand takes its type, and a scalar is splat to a vector. Integer
    `//`, `%` and shifts are the machine's: they truncate, and the caller keeps them defined.
    """

    __slots__ = ("builder", "dtype", "lanes", "text")

    def __init__(self, builder: Builder, dtype: DType, lanes: int, text: str) -> None:
        self.builder, self.dtype, self.lanes, self.text = builder, dtype, lanes, text

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        return f"{type_text(self.dtype, self.lanes)} {self.text}"

    def like(self, value: Operand) -> Reg:
        """`value` with this one's dtype and lanes."""
        if not isinstance(value, Reg):
            return self.builder.constant(value, self.dtype, self.lanes)
        if value.dtype is not self.dtype:
            raise TypeError(f"cannot combine {self.dtype} with {value.dtype}")
        return value.splat(self.lanes)

    def _pair(self, other: Operand) -> tuple[Reg, Reg]:
        if isinstance(other, Reg) and other.lanes and not self.lanes:
            return other.like(self), other
        return self, self.like(other)

    def _pick(self, floating: str, signed: str, unsigned: str) -> str:
        return floating if self.dtype.is_float else signed if self.dtype.is_signed else unsigned

    def _binary(self, instruction: str, other: Operand, result: DType | None = None) -> Reg:
        left, right = self._pair(other)
        text = f"{instruction} {left.typed}, {right.text}"
        return self.builder.emit(result or left.dtype, left.lanes, text)

    def __add__(self, other: Operand) -> Reg:
        return self._binary(self._pick("fadd", "add", "add"), other)

    def __sub__(self, other: Operand) -> Reg:
        return self._binary(self._pick("fsub", "sub", "sub"), other)

    def __mul__(self, other: Operand) -> Reg:
        return self._binary(self._pick("fmul", "mul", "mul"), other)

    def __truediv__(self, other: Operand) -> Reg:
        return self._binary("fdiv", other)

    def __floordiv__(self, other: Operand) -> Reg:
        return self._binary("sdiv" if self.dtype.is_signed else "udiv", other)

    def __mod__(self, other: Operand) -> Reg:
        return self._binary("srem" if self.dtype.is_signed else "urem", other)

    def __and__(self, other: Operand) -> Reg:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Reg:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Reg:
        return self._binary("xor", other)

    def __lshift__(self, other: Operand) -> Reg:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Reg:
        return self._binary("ashr" if self.dtype.is_signed else "lshr", other)

    def __radd__(self, other: float) -> Reg:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Reg:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Reg:
        return self.like(other) / self

    def __neg__(self) -> Reg:
        if self.dtype.is_float:
            return self.builder.emit(self.dtype, self.lanes, f"fneg {self.typed}")
        return 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __abs__(self) -> Reg:
        if self.dtype.is_float:
            return self.intrinsic("fabs")
        return (self < 0).select(-self, self) if self.dtype.is_signed else self

    def _compare(self, relation: str, other: Operand) -> Reg:
        prefix = self._pick("fcmp o", "icmp s", "icmp u")
        return self._binary(prefix + relation, other, DType.bool)

    def __lt__(self, other: Operand) -> Reg:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Reg:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Reg:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Reg:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Reg:
        return self._binary(self._pick("fcmp oeq", "icmp eq", "icmp eq"), other, DType.bool)

    def ne(self, other: Operand) -> Reg:
        """True for NaN, unlike the other comparisons."""
        return self._binary(self._pick("fcmp une", "icmp ne", "icmp ne"), other, DType.bool)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth at compile time: use select or when")

    def select(self, if_true: Operand, if_false: Operand) -> Reg:
        """Chooses lane by lane. At least one of the choices must be a `Reg`."""
        model = if_true if isinstance(if_true, Reg) else if_false
        assert isinstance(model, Reg)
        model = model.splat(model.lanes or self.lanes)
        choices = f"{model.like(if_true).typed}, {model.like(if_false).typed}"
        return self.builder.emit(model.dtype, model.lanes, f"select {self.typed}, {choices}")

    def min(self, other: Operand) -> Reg:
        """The lesser; `other` if either is NaN."""
        return (self < other).select(self, other)

    def max(self, other: Operand) -> Reg:
        """The greater; `other` if either is NaN."""
        return (self > other).select(self, other)

    def intrinsic(self, name: str, *others: Operand) -> Reg:
        """Calls `llvm.<name>`, whose operands and result all have this value's type."""
        callee = f"llvm.{name}.{type_suffix(self.dtype, self.lanes)}"
        return self.builder.call_value(
            self.dtype, self.lanes, callee, self, *map(self.like, others)
        )

    def fma(self, factor: Operand, addend: Operand) -> Reg:
        """`self * factor + addend`, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def _conversion(self, instruction: str, dtype: DType) -> Reg:
        text = f"{instruction} {self.typed} to {type_text(dtype, self.lanes)}"
        return self.builder.emit(dtype, self.lanes, text)

    def to(self, dtype: DType) -> Reg:
        """Converts as C does: a float that does not fit an integer `dtype` gives poison."""
        source = self.dtype
        if source is not dtype and (source.is_half or dtype.is_half):
            raise TypeError(f"halves.py converts {source} to {dtype}")
        if dtype is DType.bool:
            return self if source is dtype else self.ne(0)
        if type_text(source) == type_text(dtype):
            return Reg(self.builder, dtype, self.lanes, self.text)
        if dtype.is_float:
            resize = "fpext" if dtype.bits > source.bits else "fptrunc"
            return self._conversion(self._pick(resize, "sitofp", "uitofp"), dtype)
        if source.is_float:
            return self._conversion("fptosi" if dtype.is_signed else "fptoui", dtype)
        if dtype.bits < source.bits:
            return self._conversion("trunc", dtype)
        return self._conversion("sext" if source.is_signed else "zext", dtype)

    def bitcast(self, dtype: DType) -> Reg:
        return self._conversion("bitcast", dtype)

    def regrouped(self, dtype: DType) -> Reg:
        """The same bits, in as many lanes of `dtype` as they fill. One lane is a scalar."""
        lanes = max(self.lanes, 1) * self.dtype.bits // dtype.bits
        lanes = SCALAR if lanes == 1 else lanes
        return self.builder.emit(dtype, lanes, f"bitcast {self.typed} to {type_text(dtype, lanes)}")

    def splat(self, lanes: int) -> Reg:
        """This scalar in each of `lanes` lanes. A value that has them already is left alone."""
        if lanes == self.lanes:
            return self
        if self.lanes:
            raise TypeError(f"cannot combine {self.lanes} lanes with {lanes}")
        vector = type_text(self.dtype, lanes)
        emit = self.builder.emit
        first = emit(self.dtype, lanes, f"insertelement {vector} poison, {self.typed}, i32 0")
        text = f"shufflevector {first.typed}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return emit(self.dtype, lanes, text)

    def shuffle(self, picks: Sequence[int], other: Reg | None = None) -> Reg:
        """Picks lanes by position from this vector followed by `other`."""
        second = f"{self.type} poison" if other is None else other.typed
        pattern = self.builder.vector(picks, DType.int32).typed
        text = f"shufflevector {self.typed}, {second}, {pattern}"
        return self.builder.emit(self.dtype, len(picks), text)

    def lane(self, position: int) -> Reg:
        return self.builder.emit(self.dtype, SCALAR, f"extractelement {self.typed}, i32 {position}")

    def with_lane(self, position: int, value: Reg) -> Reg:
        text = f"insertelement {self.typed}, {value.typed}, i32 {position}"
        return self.builder.emit(self.dtype, self.lanes, text)

    def any(self) -> Reg:
        """Whether any lane of this mask is set, as a scalar."""
        if not self.lanes:
            return self
        callee = f"llvm.vector.reduce.or.{type_suffix(self.dtype, self.lanes)}"
        return self.builder.call_value(DType.bool, SCALAR, callee, self)


class Pointer:
    """The address of an element. Adding to it counts in elements.

    Lanes that a `mask` leaves out touch no memory, and load as zero. A bool is a byte in memory.
    """

    __slots__ = ("builder", "dtype", "text")
    type = "ptr"

    def __init__(self, builder: Builder, dtype: DType, text: str) -> None:
        self.builder, self.dtype, self.text = builder, dtype, text

    @property
    def typed(self) -> str:
        return f"ptr {self.text}"

    @property
    def _stored(self) -> DType:
        return DType.uint8 if self.dtype is DType.bool else self.dtype

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, dtype, self.text)

    def _offset(self, typed_offset: str) -> str:
        element = type_text(self._stored)
        return self.builder.assign(f"getelementptr {element}, {self.typed}, {typed_offset}")

    def __add__(self, offset: Reg | int) -> Pointer:
        if isinstance(offset, Reg):
            return Pointer(self.builder, self.dtype, self._offset(offset.typed))
        return Pointer(self.builder, self.dtype, self._offset(f"i64 {offset}")) if offset else self

    def where(self, condition: Reg, otherwise: Pointer) -> Pointer:
        text = f"select {condition.typed}, {self.typed}, {otherwise.typed}"
        return Pointer(self.builder, self.dtype, self.builder.assign(text))

    def load(self, lanes: int = SCALAR, mask: Reg | None = None) -> Reg:
        if mask is not None:
            return self._masked_read("load", "ptr", "p0", self.text, mask)
        return self._load(lanes, self.dtype.itemsize)

    def load_aligned(self, lanes: int) -> Reg:
        """For an address that is a multiple of the whole vector's size."""
        return self._load(lanes, self.dtype.itemsize * max(lanes, 1))

    def _load(self, lanes: int, alignment: int) -> Reg:
        text = f"load {type_text(self._stored, lanes)}, {self.typed}, align {alignment}"
        return self.builder.emit(self._stored, lanes, text).to(self.dtype)

    def load_pointer(self, dtype: DType) -> Pointer:
        """The address that is stored here, as that of a `dtype`."""
        return Pointer(self.builder, dtype, self.builder.assign(f"load ptr, {self.typed}"))

    def store_pointer(self, address: Pointer) -> None:
        self.builder.line(f"store {address.typed}, {self.typed}")

    def store(self, value: Reg, mask: Reg | None = None) -> None:
        first_lanes = self.builder.first_lanes
        if mask is None:
            self._store(value, self.dtype.itemsize)
        elif (count := mask.text.count("true")) and mask.text == first_lanes(
            count, mask.lanes
        ).text:
            # A masked store is slow on AMD's processors, and is not forwarded to later loads. And
            # with AVX-512 and one lane, LLVM would forget a truncation that it has folded into it.
            self.store_first(value, count)
        else:
            self._masked_write("store", "ptr", "p0", self.text, value, mask)

    def store_first(self, value: Reg, count: int) -> None:
        """Stores so many lanes of a vector, or copies of a scalar."""
        if value.lanes > count:
            value = value.shuffle(range(count)) if count > 1 else value.lane(0)
        self.store(value.splat(count) if count > 1 else value)

    def store_aligned(self, value: Reg) -> None:
        self._store(value, self.dtype.itemsize * max(value.lanes, 1))

    def _store(self, value: Reg, alignment: int) -> None:
        self.builder.line(f"store {value.to(self._stored).typed}, {self.typed}, align {alignment}")

    def prefetch(self, level: int) -> None:
        """Prefetches this element for reading, into cache `level`. The address may be invalid."""
        flags = 0, 4 - level, 1  # read, locality, data cache
        constants = (self.builder.constant(flag, DType.int32) for flag in flags)
        self.builder.call("llvm.prefetch.p0", self, *constants)

    def gather(self, offsets: Reg, mask: Reg | None = None) -> Reg:
        addresses, mask = self._spread(offsets, mask)
        return self._masked_read("gather", *addresses, mask)

    def scatter(self, offsets: Reg, value: Reg, mask: Reg | None = None) -> None:
        addresses, mask = self._spread(offsets, mask)
        self._masked_write("scatter", *addresses, value, mask)

    def _spread(self, offsets: Reg, mask: Reg | None) -> tuple[tuple[str, str, str], Reg]:
        lanes = offsets.lanes
        if mask is None:
            mask = self.builder.constant(True, DType.bool, lanes)
        return (f"<{lanes} x ptr>", f"v{lanes}p0", self._offset(offsets.typed)), mask

    def _masked_read(self, access: str, kind: str, suffix: str, address: str, mask: Reg) -> Reg:
        zeros = self.builder.constant(0, self._stored, mask.lanes)
        callee = f"llvm.masked.{access}.{type_suffix(self._stored, mask.lanes)}.{suffix}"
        self.builder.module.declare(zeros.type, callee, [kind, mask.type, zeros.type])
        operands = f"{kind} align {self.dtype.itemsize} {address}, {mask.typed}, {zeros.typed}"
        text = f"call {zeros.type} @{callee}({operands})"
        return self.builder.emit(self._stored, mask.lanes, text).to(self.dtype)

    def _masked_write(
        self, access: str, kind: str, suffix: str, address: str, value: Reg, mask: Reg
    ) -> None:
        stored = value.to(self._stored)
        callee = f"llvm.masked.{access}.{type_suffix(self._stored, mask.lanes)}.{suffix}"
        self.builder.module.declare("void", callee, [stored.type, kind, mask.type])
        operands = f"{stored.typed}, {kind} align {self.dtype.itemsize} {address}, {mask.typed}"
        self.builder.line(f"call void @{callee}({operands})")

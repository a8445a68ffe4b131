"""The multiply-accumulate instructions on which the GEMM kernels are built.

An integer one adds a *group* of products, which are neighbours along the depth, to each int32 lane.
The right operand is then int8, and the dtype of the left one says which instruction is meant:

| Left    | Group | Instruction                                                       |
|---------|-------|-------------------------------------------------------------------|
| `uint8` | 4     | VNNI's `vpdpbusd`; without it `vpmaddubsw`, for 7-bit weights only |
| `int8`  | 4     | NEON's `sdot`                                                     |
| `int16` | 2     | `pmaddwd`, which every x86-64 has                                 |
| `int16` | 1     | Elsewhere, a widening multiplication                              |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

_SEVEN_BITS = -64, 64  # `vpmaddubsw` saturates at 16 bits, and 2 * 255 * 64 is less


class Multiplier(NamedTuple):
    left: DType
    right: DType
    sums: DType
    group: int
    add_products: Callable[[Reg, Reg, Reg], Reg]
    """Of the sums and two vectors that have a group for each of their lanes."""
    right_limits: tuple[float, float] = DType.int8.limits
    """For integers, the values of the right operand for which it is exact."""
    rows: int = 6
    """How many of the register tile leave it the registers that it needs."""


def integer_multipliers(machine: Machine) -> list[Multiplier]:
    """Those that a processor has, the fastest first. The last takes any int8."""

    def of(left: DType, group: int, add_products: Callable[[Reg, Reg, Reg], Reg]) -> Multiplier:
        return Multiplier(left, DType.int8, DType.int32, group, add_products)

    if machine.has("dotprod"):
        return [of(DType.int8, 4, _sdot)]
    if not machine.is_x86:
        return [of(DType.int16, 1, _widening)]
    if machine.has("avx512vnni" if machine.vector_bits == 512 else "avxvnni"):
        return [of(DType.uint8, 4, _vpdpbusd)]
    pairs = of(DType.int16, 2, _pairs)
    if machine.vector_bits == 128:
        return [pairs]
    rows = 6 if machine.vector_registers > 16 else 4
    return [Multiplier(DType.uint8, DType.int8, DType.int32, 4, _quads, _SEVEN_BITS, rows), pairs]


def multiplier_for(left: DType, machine: Machine) -> Multiplier:
    if left.is_float:
        return Multiplier(left, left, left, 1, _fmuladd)
    return next(each for each in integer_multipliers(machine) if each.left is left)


def _fmuladd(sums: Reg, left: Reg, right: Reg) -> Reg:
    return left.intrinsic("fmuladd", right, sums)


def _widening(sums: Reg, left: Reg, right: Reg) -> Reg:
    return sums + left.to(sums.dtype) * right.to(left.dtype).to(sums.dtype)


def _sdot(sums: Reg, left: Reg, right: Reg) -> Reg:
    callee = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    return sums.builder.call_value(sums.dtype, sums.lanes, callee, sums, left, right)


def _vpdpbusd(sums: Reg, left: Reg, right: Reg) -> Reg:
    callee = f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}"
    return sums.builder.call_value(sums.dtype, sums.lanes, callee, sums, left, right)


def _pairs(sums: Reg, left: Reg, right: Reg) -> Reg:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[sums.lanes]
    operands = left, right.to(DType.int16)
    return sums + sums.builder.call_value(sums.dtype, sums.lanes, f"llvm.x86.{name}", *operands)


def _quads(sums: Reg, left: Reg, right: Reg) -> Reg:
    name = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[sums.lanes]
    pairs = sums.builder.call_value(DType.int16, 2 * sums.lanes, f"llvm.x86.{name}", left, right)
    return _pairs(sums, pairs, pairs.like(1))

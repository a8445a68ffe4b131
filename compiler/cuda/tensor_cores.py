"""The matrix kernel's arithmetic on tensor cores, with which a warp multiplies 16 x k by k x 8.

In PTX's layout, thread `4 * g + t` holds rows `g` and `g + 8` of the left factor and the result,
column `g` of the right factor, and columns `2 * t` and `2 * t + 1` of the result. Along the depth,
the four threads with one `g` take turns, a register each.
"""

from __future__ import annotations

from typing import NamedTuple

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.multipliers import Panel
from symgrad.compiler.kernel.loops import Blocking
from symgrad.compiler.llvm import halves
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.conversion import cast
from symgrad.ir.primitives import View
from symgrad.runtime.cuda.driver import WARP

_SUMS = "{float, float, float, float}"


class Instruction(NamedTuple):
    name: str
    factors: DType
    depth: int
    register: str
    """The LLVM type in which it takes a register of a factor."""
    since: str


_INSTRUCTIONS = (
    Instruction("m16n8k8.row.col.tf32", DType.float32, 8, "i32", "sm_80"),
    Instruction("m16n8k8.row.col.f32.f32", DType.float16, 8, "<2 x half>", "sm_75"),
    Instruction("m16n8k16.row.col.bf16", DType.bfloat16, 16, "i32", "sm_80"),
)


def instruction_for(node: Node, gpu: Gpu) -> Instruction | None:
    """Factors that were widened from 16 bits lose nothing. Others keep ten bits of fraction."""
    if not gpu.tensor_cores or node.out.dtype is not DType.float32:
        return None
    stored = set(map(_stored_dtype, node.inputs))
    factors = stored.pop() if len(stored) == 1 else DType.float32
    usable = (each for each in _INSTRUCTIONS if each.since <= gpu.architecture)
    return next((each for each in usable if each.factors is factors), None)


def _stored_dtype(value: Value) -> DType:
    while isinstance(value.node.op, View):
        value = value.node.inputs[0]
    is_widened = value.node.op is cast and value.node.inputs[0].dtype.is_half
    return value.node.inputs[0].dtype if is_widened else value.dtype


class WarpTile:
    """The warps stand in two rows, and each covers its part of the tile with fragments."""

    def __init__(self, block: Block, blocking: Blocking, instruction: Instruction) -> None:
        self._builder, self._instruction, self._depth = block.builder, instruction, blocking.depth
        side_by_side = block.threads // WARP // 2
        height, width = blocking.rows // 2, blocking.columns // side_by_side
        self._down, self._across = height // 16, width // 8
        warp, lane = block.thread // WARP, block.thread % WARP
        self._top, self._edge = warp // side_by_side * height, warp % side_by_side * width
        self._group, self._turn = lane // 4, lane % 4
        zeros = block.builder.constant(0, DType.float32, 2)
        self._sums = [block.builder.variable(zeros) for _ in range(2 * self._down * self._across)]

    def accumulate(self, left: Panel, right: Panel) -> None:
        packed = 4 // self._instruction.factors.itemsize
        rows = left.start + (self._turn * (packed * left.pitch) + self._top + self._group)
        columns = right.start + (self._turn * (packed * right.pitch) + self._edge + self._group)
        for start in range(0, self._depth, self._instruction.depth):
            ks = range(start, start + self._instruction.depth, 4 * packed)
            lefts = [
                [self._register(rows + (16 * i + half), k, left) for k in ks for half in (0, 8)]
                for i in range(self._down)
            ]
            rights = [
                [self._register(columns + 8 * j, k, right) for k in ks] for j in range(self._across)
            ]
            for number, factors in enumerate(a + b for a in lefts for b in rights):
                self._multiply(factors, number)

    def _register(self, line: Pointer, k: int, panel: Panel) -> str:
        builder, (_, dtype, _, register, _) = self._builder, self._instruction
        first = (line + k * panel.pitch).load()
        if dtype is DType.float32:
            return builder.call_value(DType.int32, SCALAR, "llvm.nvvm.f2tf32.rna", first).typed
        pair = halves.narrow(
            first.splat(2).with_lane(1, (line + (k + 1) * panel.pitch).load()), dtype
        )
        return f"{register} {builder.assign(f'bitcast {pair.typed} to {register}')}"

    def _multiply(self, factors: list[str], fragment: int) -> None:
        builder, (name, _, _, register, _) = self._builder, self._instruction
        variables = self._sums[2 * fragment : 2 * fragment + 2]
        sums = [each.get().lane(lane).typed for each in variables for lane in range(2)]
        callee = f"llvm.nvvm.mma.{name}"
        builder.module.declare(_SUMS, callee, [register] * len(factors) + ["float"] * 4)
        # A whole warp must arrive here together, which LLVM's own declaration does not say.
        call = f"call {_SUMS} @{callee}({', '.join(factors + sums)}) convergent"
        results = builder.assign(call)
        for half, variable in enumerate(variables):
            low, high = (
                builder.emit(DType.float32, SCALAR, f"extractvalue {_SUMS} {results}, {position}")
                for position in (2 * half, 2 * half + 1)
            )
            variable.set(low.splat(2).with_lane(1, high))

    def pieces(self) -> list[Reg]:
        return [each.get() for each in self._sums]

    def corner(self, piece: Reg) -> tuple[Reg, Reg]:
        fragment, half = piece // 2, piece % 2
        row = self._top + fragment // self._across * 16 + half * 8 + self._group
        return row, self._edge + fragment % self._across * 8 + self._turn * 2

"""The matmul kernel's inner loop on tensor cores, where a warp multiplies 16 x k by k x 8.

In PTX's fragment layout, thread `4 * g + t` holds rows `g` and `g + 8` of the left operand and the
result, column `g` of the right operand, and columns `2 * t` and `2 * t + 1` of the result. Along
the depth, the four threads with the same `g` alternate, one register each.
"""

from __future__ import annotations

from typing import NamedTuple

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.multipliers import Panel, Results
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
    operand_dtype: DType
    depth: int
    register: str
    """The LLVM type of an operand register."""
    since: str


_INSTRUCTIONS = (
    Instruction("m16n8k8.row.col.tf32", DType.float32, 8, "i32", "sm_80"),
    Instruction("m16n8k8.row.col.f32.f32", DType.float16, 8, "<2 x half>", "sm_75"),
    Instruction("m16n8k16.row.col.bf16", DType.bfloat16, 16, "i32", "sm_80"),
)


def instruction_for(node: Node, gpu: Gpu) -> Instruction | None:
    """The `mma` instruction for a matmul, or None if it cannot use tensor cores.

    Operands that were widened from 16 bits lose nothing. Others keep ten fraction bits (tf32).
    """
    if not gpu.tensor_cores or node.out.dtype is not DType.float32:
        return None
    stored = set(map(_stored_dtype, node.inputs))
    operand_dtype = stored.pop() if len(stored) == 1 else DType.float32
    usable = (mma for mma in _INSTRUCTIONS if mma.since <= gpu.architecture)
    return next((mma for mma in usable if mma.operand_dtype is operand_dtype), None)


def _stored_dtype(value: Value) -> DType:
    while isinstance(value.node.op, View):
        value = value.node.inputs[0]
    is_widened = value.node.op is cast and value.node.inputs[0].dtype.is_half
    return value.node.inputs[0].dtype if is_widened else value.dtype


class WarpTile:
    """Divides a tile among two rows of warps. Each covers its part with `mma` fragments."""

    def __init__(self, block: Block, blocking: Blocking, instruction: Instruction) -> None:
        self._builder, self._instruction, self._depth = block.builder, instruction, blocking.depth
        side_by_side = block.threads // WARP // 2
        height, width = blocking.rows // 2, blocking.columns // side_by_side
        self._down, self._across = height // 16, width // 8
        warp, lane = block.thread // WARP, block.thread % WARP
        self._top, self._edge = warp // side_by_side * height, warp % side_by_side * width
        self._group, self._thread_in_group = lane // 4, lane % 4
        zeros = block.builder.constant(0, DType.float32, 2)
        self._sums = [block.builder.variable(zeros) for _ in range(2 * self._down * self._across)]

    def accumulate(self, left: Panel, right: Panel) -> None:
        packed = 4 // self._instruction.operand_dtype.itemsize
        rows = left.start + (
            self._thread_in_group * (packed * left.pitch) + self._top + self._group
        )
        columns = right.start + (
            self._thread_in_group * (packed * right.pitch) + self._edge + self._group
        )
        for start in range(0, self._depth, self._instruction.depth):
            ks = range(start, start + self._instruction.depth, 4 * packed)
            lefts = [
                [self._register(rows + (16 * i + half), k, left) for k in ks for half in (0, 8)]
                for i in range(self._down)
            ]
            rights = [
                [self._register(columns + 8 * j, k, right) for k in ks] for j in range(self._across)
            ]
            for number, operands in enumerate(a + b for a in lefts for b in rights):
                self._multiply(operands, number)

    def _register(self, line: Pointer, k: int, panel: Panel) -> str:
        builder, (_, dtype, _, register, _) = self._builder, self._instruction
        first = (line + k * panel.pitch).load()
        if dtype is DType.float32:
            return builder.call_value(DType.int32, SCALAR, "llvm.nvvm.f2tf32.rna", first).typed
        pair = halves.narrow(
            first.splat(2).with_lane(1, (line + (k + 1) * panel.pitch).load()), dtype
        )
        return f"{register} {builder.assign(f'bitcast {pair.typed} to {register}')}"

    def _multiply(self, operands: list[str], fragment: int) -> None:
        builder, (name, _, _, register, _) = self._builder, self._instruction
        variables = self._sums[2 * fragment : 2 * fragment + 2]
        sums = [variable.get().lane(lane).typed for variable in variables for lane in range(2)]
        callee = f"llvm.nvvm.mma.{name}"
        builder.module.declare(_SUMS, callee, [register] * len(operands) + ["float"] * 4)
        # A whole warp must arrive here together, which LLVM's own declaration does not say.
        call = f"call {_SUMS} @{callee}({', '.join(operands + sums)}) convergent"
        results = builder.assign(call)
        for half, variable in enumerate(variables):
            low, high = (
                builder.emit(DType.float32, SCALAR, f"extractvalue {_SUMS} {results}, {position}")
                for position in (2 * half, 2 * half + 1)
            )
            variable.set(low.splat(2).with_lane(1, high))

    def results(self) -> Results:
        return Results([total.get() for total in self._sums], self._corner)

    def _corner(self, piece: Reg) -> tuple[Reg, Reg]:
        fragment, half = piece // 2, piece % 2
        row = self._top + fragment // self._across * 16 + half * 8 + self._group
        return row, self._edge + fragment % self._across * 8 + self._thread_in_group * 2

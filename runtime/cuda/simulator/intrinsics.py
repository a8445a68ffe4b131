"""Host emulation of the NVVM intrinsics.

Threads exchange values in three steps: each posts its own, waits for the rest of its warp, and
computes its result from what all have posted.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

_REGISTERS = ("tid", "ntid", "ctaid", "nctaid")
_SHUFFLE_MODES = ("up", "down", "bfly", "idx")
_TF32, _FLOAT16, _BFLOAT16 = range(3)
_MMA_FORMATS = {
    "m16n8k8.row.col.tf32": _TF32,
    "m16n8k8.row.col.f32.f32": _FLOAT16,
    "m16n8k16.row.col.f32.f32": _FLOAT16,
    "m16n8k8.row.col.bf16": _BFLOAT16,
    "m16n8k16.row.col.bf16": _BFLOAT16,
}
_RIGHT_OPERAND_WORD = 4
_ARGUMENT = re.compile(r"\s*((?:<.*?>|[^,])+)")

HELPERS = {
    **{f"monitor.{name}": "i32 @{}()" for name in _REGISTERS},
    "monitor.wait": "void @{}(i64)",
    "monitor.post": "void @{}(i32, i32)",
    "monitor.shuffle": "i32 @{}(i32, i32, i32)",
    "monitor.mma": "float @{}(i32, i32, i32, float)",
    "monitor.tf32": "i32 @{}(float)",
}


class Imitation(NamedTuple):
    lines: Sequence[str]
    waits: bool


def suspension(label: str) -> list[str]:
    """Hands control to the monitor. The thread carries on at `label`."""
    return [
        f"%{label}.why = call i8 @llvm.coro.suspend(token none, i1 false)",
        f"switch i8 %{label}.why, label %.yield [i8 0, label %{label}]",
        f"{label}:",
    ]


def imitate(line: int, result: str, callee: str, argument_text: str) -> Imitation | None:
    """The host code that emulates the NVVM call on a line, or None if it is not a known one."""
    arguments = _ARGUMENT.findall(argument_text)
    match callee.removeprefix("llvm.nvvm.").split("."), arguments:
        case ["read", "ptx", "sreg", name, "x"], [] if name in _REGISTERS:
            return Imitation([f"{result} = call i32 @monitor.{name}()"], waits=False)
        case ["f2tf32", "rna"], [value]:
            return Imitation([f"{result} = call i32 @monitor.tf32({value})"], waits=False)
        case ["barrier", "cta", "sync", "aligned", "all"], ["i32 0"]:
            return Imitation(_wait(line, is_for_warp=False), waits=True)
        case ["shfl", "sync", mode, "i32"], ["i32 -1", value, operand, control]:
            pick = f"@monitor.shuffle(i32 {_SHUFFLE_MODES.index(mode)}, {operand}, {control})"
            lines = [*_exchange(line, {0: value}), f"{result} = call i32 {pick}"]
            return Imitation(lines, waits=True)
        case ["mma", *form], _ if ".".join(form) in _MMA_FORMATS:
            lines = _mma(line, result, _MMA_FORMATS[".".join(form)], arguments)
            return Imitation(lines, waits=True)
    return None


def _wait(line: int, is_for_warp: bool) -> list[str]:
    notice = f"call void @monitor.wait(i64 {line << 1 | is_for_warp})"
    return [notice, *suspension(f".resume{line}")]


def _exchange(line: int, words: dict[int, str]) -> list[str]:
    lines = []
    for word, value in words.items():
        name = f"%.word{line}.{word}"
        lines.append(f"{name} = bitcast {value} to i32")
        lines.append(f"call void @monitor.post(i32 {word}, i32 {name})")
    return [*lines, *_wait(line, is_for_warp=True)]


def _mma(line: int, result: str, number_format: int, arguments: Sequence[str]) -> list[str]:
    """Emulates `mma`. Per slab of depth, a lane posts two left operand words and one right."""
    operand_words, addends = arguments[:-4], arguments[-4:]
    slabs = len(operand_words) // 3
    left, right = (
        enumerate(operand_words[:-slabs]),
        enumerate(operand_words[-slabs:], _RIGHT_OPERAND_WORD),
    )
    lines = _exchange(line, dict([*left, *right]))
    partial = "poison"
    for element, addend in enumerate(addends):
        name = f"%.sum{line}.{element}"
        operands = f"i32 {number_format}, i32 {slabs}, i32 {element}, {addend}"
        lines.append(f"{name} = call float @monitor.mma({operands})")
        insertion = f"insertvalue {{float, float, float, float}} {partial}, float {name}, {element}"
        partial = result if element == 3 else f"{name}.all"
        lines.append(f"{partial} = {insertion}")
    return lines

"""Rewrites a GPU kernel's LLVM IR into one thread's function for the host.

The arithmetic is left as it is. Whatever touches memory or other threads calls monitor.ll. The
result defines `i64 @start(ptr arguments, ptr frame)`, which runs the thread. If the kernel ever
waits for other threads, it is a coroutine instead: `start` fills its frame, or returns the frame's
size when given none, and `void @resume(ptr frame)` runs it up to its next wait.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from symgrad.runtime.cuda.driver import VECTOR_BYTES, Kernel
from symgrad.runtime.cuda.simulator.intrinsics import HELPERS, imitate, suspension
from symgrad.runtime.cuda.simulator.reports import MAX_LINES, SimulatorError

FRAME_ALIGNMENT = 64

_TYPE = r"(?:<\d+ x \w+>|\w+)"
_NAME = r"%[\w.$-]+"
_SHARED_CAST = re.compile(r"addrspacecast \(ptr addrspace\(3\) @shared to ptr\)")
_SHARED = re.compile(r"@shared = internal addrspace\(3\) global \[(\d+) x i8\]")
_HEAD = re.compile(r"define ptx_kernel void @([\w$]+)\((.*?)\)(?: .*)? \{$")
_INSTRUCTION = re.compile(rf"(?:({_NAME}) = )?(?:tail )?(\w+) ?(.*)")
_ADDRESS = rf"ptr ({_NAME})"
_ALIGN = r"(?: [\w()\"]+)*(?:, align (\d+))?(?:, !.*)?$"
_LOAD = re.compile(rf"(?:volatile |atomic )*({_TYPE}), {_ADDRESS}{_ALIGN}")
_STORE = re.compile(rf"(?:volatile )?({_TYPE}) .*, {_ADDRESS}{_ALIGN}")
_ATOMIC = re.compile(rf"\w+ {_ADDRESS}, ({_TYPE}) \S+?{_ALIGN}")
_OFFSET = re.compile(rf".*?, {_ADDRESS}")
_CHOICE = re.compile(rf"i1 (\S+), {_ADDRESS}, {_ADDRESS}")
_DIVISION = re.compile(rf"(?:exact )?({_TYPE}) (<.*?>|[^,]+), (.*)")
_POSITIVE = re.compile(r"[1-9]\d*|splat \(\w+ [1-9]\d*\)")
_CALL = re.compile(r".*?@([\w.]+)\((.*)\)")
_PLAIN_INTRINSIC = re.compile(r"llvm\.(?!nvvm\.)")

_NAMED_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
_READ, _WRITE, _UPDATE = range(3)
_SHARED_REGION, _STATUS_REGION, _UNKNOWN_REGION = "0", "1", "-1"

MONITOR = {
    "monitor.access": "void @{}(i64, i64, ptr, i64, i64, i64)",
    "monitor.division": "void @{}(i64, i64)",
    **HELPERS,
}
"""The monitor functions that a thread may call, with the pattern of each declaration."""

_COROUTINE_START = f"""\
  %.id = call token @llvm.coro.id(i32 {FRAME_ALIGNMENT}, ptr null, ptr null, ptr null)
  %.asks_size = icmp eq ptr %.frame, null
  br i1 %.asks_size, label %.measure, label %.begin
.measure:
  %.size = call i64 @llvm.coro.size.i64()
  ret i64 %.size
.yield:
  call void @llvm.coro.end(ptr null, i1 false, token none)
  ret i64 0
.begin:
  %.handle = call ptr @llvm.coro.begin(token %.id, ptr %.frame)"""

_RESUME = """\
define void @resume(ptr %frame) nounwind {
  call void @llvm.coro.resume(ptr %frame)
  ret void
}"""


class Thread(NamedTuple):
    """A kernel as the host runs it."""

    source: str
    is_coroutine: bool
    pointers: tuple[str, ...]
    """The names of the status and the buffers."""
    sizes: int
    shared_bytes: int
    shared_grain: int
    """Every access to shared memory starts and ends on a multiple of this many bytes."""
    buffer_grain: int


def instrument(kernel: Kernel) -> Thread:
    return _Rewriter(kernel).rewrite()


def _lanes_and_bits(kind: str) -> tuple[int, int]:
    lanes, _, element = kind.strip("<>").rpartition(" x ")
    return int(lanes or 1), _NAMED_BITS.get(element) or int(element[1:])


class _Rewriter:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._line = 0
        self._text = ""
        self._outside: list[str] = []
        self._allocations: dict[str, str] = {}
        self._parameters: list[tuple[str, str]] = []
        self._body: list[str] = []
        # For each pointer, an i64 operand: the number of the region that it was derived from.
        self._regions = {"%.shared": _SHARED_REGION}
        self._shared_bytes = 0
        self._shared_grain = self._buffer_grain = VECTOR_BYTES
        self._waits = False

    def rewrite(self) -> Thread:
        lines = _SHARED_CAST.sub("%.shared", self._kernel.source).split("\n")
        if len(lines) >= MAX_LINES:
            raise self._unsupported("it has too many lines")
        is_inside = False
        for self._line, line in enumerate(lines, 1):
            self._text = text = line.partition(";")[0].strip()
            if text == "}":
                is_inside = False
            elif text and is_inside:
                self._statement(text)
            elif text:
                is_inside = self._top_level(text)
        kinds = [kind for kind, _ in self._parameters]
        buffers = kinds.count("ptr") - 1
        sizes = len(kinds) - buffers - 2
        if kinds != ["ptr", "i64", *["ptr"] * buffers, *["i64"] * sizes]:
            raise SimulatorError(
                f"kernel {self._kernel.name} must take a status, a ticket, buffers and sizes"
            )
        pointers = tuple(name for kind, name in self._parameters if kind == "ptr")
        grains = self._shared_grain, self._buffer_grain
        return Thread(self._module(), self._waits, pointers, sizes, self._shared_bytes, *grains)

    def _module(self) -> str:
        attributes = "nounwind presplitcoroutine" if self._waits else "nounwind"
        lines = [f"define i64 @start(ptr %.arguments, ptr %.frame) {attributes} {{"]
        lines += self._allocations.values()
        if self._waits:
            # It suspends at once, or the code before its first wait would be compiled twice.
            lines += [_COROUTINE_START, *suspension(".first")]
        for position, (kind, name) in enumerate([("ptr", "%.shared"), *self._parameters]):
            lines.append(f"  %.slot{position} = getelementptr i64, ptr %.arguments, i64 {position}")
            lines.append(f"  {name} = load {kind}, ptr %.slot{position}")
        if self._body[0].endswith(":"):
            lines.append(f"  br label %{self._body[0][:-1]}")
        lines += [*self._body, ".return:"]
        lines += ["  br label %.yield", "}", _RESUME] if self._waits else ["  ret i64 0", "}"]
        lines += [f"declare {pattern.format(name)}" for name, pattern in MONITOR.items()]
        return "\n".join([*lines, *self._outside, ""])

    def _unsupported(self, reason: str) -> SimulatorError:
        where = f"\n  line {self._line}: {self._text}" if self._line else ""
        return SimulatorError(f"kernel {self._kernel.name} cannot be simulated: {reason}{where}")

    def _parts(self, pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
        if match := pattern.match(text):
            return match.groups("")
        raise self._unsupported("the simulator does not know this form")

    def _emit(self, *lines: str) -> None:
        self._body += [f"  {line}" for line in lines]

    def _top_level(self, text: str) -> bool:
        """Returns whether the line starts the function."""
        if text.startswith("define"):
            name, parameters = self._parts(_HEAD, text)
            if name != self._kernel.name or self._parameters:
                raise self._unsupported("its module must define one function, of that name")
            self._parameters = [(p.split()[0], p.split()[-1]) for p in parameters.split(",")]
            pointers = (name for kind, name in self._parameters if kind == "ptr")
            self._regions |= {name: str(number) for number, name in enumerate(pointers, 1)}
            return True
        if text.startswith("@"):
            self._shared_bytes = int(self._parts(_SHARED, text)[0])
        elif not text.startswith("target") and "@llvm.nvvm." not in text:
            self._outside.append(text)
        return False

    def _statement(self, text: str) -> None:
        if text.endswith(":"):
            self._body.append(text)
            return
        result, opcode, operands = self._parts(_INSTRUCTION, text)
        match opcode:
            case "alloca":
                self._allocations[result] = f"  {text}"
                return
            case "ret":
                text = "br label %.return"
            case "addrspacecast" if "@shared" in operands:
                self._regions[result] = _SHARED_REGION
                text = f"{result} = bitcast ptr %.shared to ptr"
            case "getelementptr":
                self._regions[result] = self._region(self._parts(_OFFSET, operands)[0])
            case "select" if choice := _CHOICE.match(operands):
                self._regions[result] = self._chosen_region(*choice.groups())
            case "load":
                self._access(_READ, *self._parts(_LOAD, operands))
            case "store":
                self._access(_WRITE, *self._parts(_STORE, operands))
            case "atomicrmw":
                pointer, kind, alignment = self._parts(_ATOMIC, operands)
                self._access(_UPDATE, kind, pointer, alignment)
            case "sdiv" | "srem" | "udiv" | "urem":
                self._division(opcode[0] == "s", *self._parts(_DIVISION, operands))
            case "call":
                callee, arguments = self._parts(_CALL, operands)
                if imitation := imitate(self._line, result, callee, arguments):
                    self._emit(*imitation.lines)
                    self._waits |= imitation.waits
                    return
                if not _PLAIN_INTRINSIC.match(callee) or re.search(r"\bptr\b", arguments):
                    raise self._unsupported("the simulator cannot check this call")
            case "cmpxchg" | "phi":
                raise self._unsupported("the simulator does not know this instruction")
        self._emit(text)

    def _region(self, pointer: str) -> str:
        return self._regions.get(pointer, _UNKNOWN_REGION)

    def _chosen_region(self, condition: str, if_true: str, if_false: str) -> str:
        first, second = self._region(if_true), self._region(if_false)
        if first == second:
            return first
        name = f"%.region{self._line}"
        self._emit(f"{name} = select i1 {condition}, i64 {first}, i64 {second}")
        return name

    def _access(self, action: int, kind: str, pointer: str, declared_alignment: str) -> None:
        if pointer in self._allocations:
            return
        size = -(-math.prod(_lanes_and_bits(kind)) // 8)
        alignment = int(declared_alignment or 1 << (size - 1).bit_length())
        region = self._region(pointer)
        is_known = region.isdigit()
        if region == _SHARED_REGION or not is_known:
            self._shared_grain = math.gcd(self._shared_grain, size, alignment)
        if region not in (_SHARED_REGION, _STATUS_REGION):
            self._buffer_grain = math.gcd(self._buffer_grain, size, alignment)
        self._emit(
            f"call void @monitor.access(i64 {self._line}, i64 {action}, ptr {pointer}, "
            f"i64 {size}, i64 {alignment}, i64 {region})"
        )

    def _division(self, is_signed: bool, kind: str, dividend: str, divisor: str) -> None:
        if _POSITIVE.fullmatch(divisor):
            return
        lanes, bits = _lanes_and_bits(kind)
        is_vector = kind.startswith("<")
        mask = f"<{lanes} x i1>" if is_vector else "i1"
        name = f"%.division{self._line}"

        def equals(value: str, number: int) -> str:
            return f"icmp eq {kind} {value}, " + (
                f"splat (i{bits} {number})" if is_vector else str(number)
            )

        self._emit(f"{name}.zero = {equals(divisor, 0)}")
        undefined = f"{name}.zero"
        if is_signed:
            undefined = f"{name}.either"
            self._emit(
                f"{name}.least = {equals(dividend, -(1 << bits - 1))}",
                f"{name}.negates = {equals(divisor, -1)}",
                f"{name}.overflows = and {mask} {name}.least, {name}.negates",
                f"{undefined} = or {mask} {name}.zero, {name}.overflows",
            )
        self._emit(
            f"{name}.lanes = bitcast {mask} {undefined} to i{lanes}",
            f"{name} = zext i{lanes} {name}.lanes to i64",
            f"call void @monitor.division(i64 {self._line}, i64 {name})",
        )
